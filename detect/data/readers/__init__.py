"""One reader module for each annotation format."""
