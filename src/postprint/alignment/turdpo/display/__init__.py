"""The summary of an annotated file, and the picture of a pair's graphs."""
