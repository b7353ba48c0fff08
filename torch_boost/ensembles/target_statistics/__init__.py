"""Gradient boosting's target statistics, by which it learns columns of many categories.

`targets` says what is averaged, and `means` averages it out of fold, as far as `variance` finds evidence. `columns`
makes a member's table of the results, on which `growing` grows its trees. `table` holds those of a batch, and turns
their trees into plain ones.

The mean of a category of `n` rows is shrunk by `n / (n + m)`, where `m` is the variance within categories over that
between them. The best cut of many noisy statistics is mostly luck, so by default a node draws as many columns as the
table has others, and one more for every eight statistics.
"""
