"""One reader per file format. Each yields the header and then the rows, as numbered lists of strings."""
