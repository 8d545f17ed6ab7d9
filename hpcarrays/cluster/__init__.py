"""Getting workers."""
