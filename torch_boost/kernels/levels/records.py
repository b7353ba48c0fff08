"""The columns of a `NodeTable`. A node has a record of integers and one of floats, which kernels read in place."""

# The integers of every node
MEMBER = 0
KEY = 1  # for its random draws
DEPTH = 2
PARENT = 3
CHILD = 4  # the left one, or 0 in a leaf
WHERE = 5  # five columns, as in `TreeArrays`
# and those that a binned Newton tree uses too
TOTAL = 10  # four lanes: the sums of its rows
LEFT = 14  # those of its split's left side
LAST_LEFT = 18  # the highest code that goes left
SIZE_SHIFT = 19
IS_LIGHT = 20  # whether it needs a scale of its own
SOURCE = 21  # of its histogram
N_INTS = 22

# The floats of every node
GAIN = 0  # of its best split; -1 if it has none, or has been split
WEIGHT = 1
SIZE = 2  # of its gradients in all; as `Nodes.size` in `reference.tree.statistics`
LOWER_BOUND = 3  # of its value
UPPER_BOUND = 4
# and the scale of a binned Newton tree's node, which its children inherit
GRADIENT_UNIT = 5  # what a lane of 1 stands for
GRADIENT_FACTOR = 6  # its inverse, or 0 if the gradients are too small to split on
WEIGHT_UNIT = 7
CURVATURE = 8  # `H + l2` of the node that chose the scale. Scores are relative to it, so that none overflows
MIN_MEAN_WEIGHT = 9  # a node whose mean lanes are smaller is light
MIN_MEAN_SIZE = 10
N_FLOATS = 11

# A node's `SOURCE`
NO_HISTOGRAM = 0
SUMMED = 1  # from its rows
SUBTRACTED = 2  # as its parent's less its sibling's

# What is measured of a light node's floats: four sums, and then two maxima
N_SUMS = 4  # the counts, the weights, the gradients and their absolute values
N_MEASURES = 6  # the largest weight, and the largest absolute gradient
