"""Files as a source: finding them, reading each format in blocks, and giving their text a type."""
