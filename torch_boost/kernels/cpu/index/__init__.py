"""A table as the searches read it: sorted, cut into bins, or both."""
