"""The columns of a `NodeTable`, as the constants that a kernel may read. `levels.records` says what they hold."""

import triton.language as tl

from torch_boost.kernels import interface
from torch_boost.kernels.levels import nodes, records

MEMBER = tl.constexpr(records.MEMBER)
KEY = tl.constexpr(records.KEY)
DEPTH = tl.constexpr(records.DEPTH)
PARENT = tl.constexpr(records.PARENT)
CHILD = tl.constexpr(records.CHILD)
TOTAL = tl.constexpr(records.TOTAL)
LEFT = tl.constexpr(records.LEFT)
LAST_LEFT = tl.constexpr(records.LAST_LEFT)
SIZE_SHIFT = tl.constexpr(records.SIZE_SHIFT)
IS_LIGHT = tl.constexpr(records.IS_LIGHT)
SOURCE = tl.constexpr(records.SOURCE)
N_INTS = tl.constexpr(records.N_INTS)
WHERE = tl.constexpr(records.WHERE)

# The columns of a split's `where`, which in a node's record begin at `WHERE`
FEATURE = tl.constexpr(interface.FEATURE)
CUT = tl.constexpr(interface.CUT)
LOW_ROW = tl.constexpr(interface.LOW_ROW)
HIGH_ROW = tl.constexpr(interface.HIGH_ROW)
MISSING_LEFT = tl.constexpr(interface.MISSING_LEFT)
N_WHERE = tl.constexpr(5)

GAIN = tl.constexpr(records.GAIN)
WEIGHT = tl.constexpr(records.WEIGHT)
SIZE = tl.constexpr(records.SIZE)
LOWER_BOUND = tl.constexpr(records.LOWER_BOUND)
UPPER_BOUND = tl.constexpr(records.UPPER_BOUND)
GRADIENT_UNIT = tl.constexpr(records.GRADIENT_UNIT)
GRADIENT_FACTOR = tl.constexpr(records.GRADIENT_FACTOR)
WEIGHT_UNIT = tl.constexpr(records.WEIGHT_UNIT)
CURVATURE = tl.constexpr(records.CURVATURE)
MIN_MEAN_WEIGHT = tl.constexpr(records.MIN_MEAN_WEIGHT)
MIN_MEAN_SIZE = tl.constexpr(records.MIN_MEAN_SIZE)
N_FLOATS = tl.constexpr(records.N_FLOATS)

NO_HISTOGRAM = tl.constexpr(records.NO_HISTOGRAM)
SUMMED = tl.constexpr(records.SUMMED)
SUBTRACTED = tl.constexpr(records.SUBTRACTED)
N_MEASURES = tl.constexpr(records.N_MEASURES)
NEVER = tl.constexpr(nodes.NEVER)
