"""Random numbers as a function of a seed and a number, so that no draw depends on order, batch or device."""

from enum import IntEnum

from torch import Tensor

# The constants of SplitMix64
STEP = 0x9E3779B97F4A7C15
FIRST_FACTOR = 0xBF58476D1CE4E5B9
SECOND_FACTOR = 0x94D049BB133111EB


class Stream(IntEnum):
    """The independent uses of one seed."""

    MEMBERS = 0
    ROWS = 1
    FEATURES = 2
    NODES = 3
    ROUNDS = 4
    BINS = 5


def hashed(seed: Tensor, number: Tensor | int) -> Tensor:
    """Return 63 random bits for each pair of int64s. Products wrap around."""
    bits = seed + (seed.new_ones(()) + number) * (STEP - 2**64)
    bits = (bits ^ _shifted(bits, 30)) * (FIRST_FACTOR - 2**64)
    bits = (bits ^ _shifted(bits, 27)) * (SECOND_FACTOR - 2**64)
    return _shifted(bits ^ _shifted(bits, 31), 1)


def child_seeds(seed: Tensor, stream: Stream, number: Tensor | int) -> Tensor:
    """Return seeds that any library takes as a `random_state`."""
    return hashed(hashed(seed, stream), number) >> 32


def _shifted(bits: Tensor, count: int) -> Tensor:
    """Shift right as if unsigned: torch's `>>` would copy the sign bit."""
    return (bits >> count) & (2 ** (64 - count) - 1)
