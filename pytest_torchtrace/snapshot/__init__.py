"""What we keep: the canonical form, the file format and the store."""
