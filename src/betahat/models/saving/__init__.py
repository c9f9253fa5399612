"""A fit as one versioned JSON document, without code or rows."""
