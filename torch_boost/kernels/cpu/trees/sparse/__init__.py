"""A node of a sparse table, at a cost that follows its stored cells."""
