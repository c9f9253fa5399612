"""From passes over the rows to a solved least-squares problem, and later passes that score each row."""
