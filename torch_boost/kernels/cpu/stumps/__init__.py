"""The exact stump search, which keeps its sums up to date from round to round.

Start with `phases.py`, which lists the steps of a search and the file of each. `state.py` has the arrays they share.
"""
