"""The exact stump search, which keeps its sums up to date from round to round."""
