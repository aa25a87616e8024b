"""`gno init`: from a directory of results to a first recipe."""
