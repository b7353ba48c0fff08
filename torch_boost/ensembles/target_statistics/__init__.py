"""Gradient boosting's target statistics, by which it learns columns of many categories.

`targets` says what is averaged, and `means` averages it out of fold, as far as `variance` finds evidence. `columns`
makes a member's table of the results, on which `growing` grows its trees. `table` holds those of a batch, and turns
their trees into plain ones.
"""
