"""What every part of the benchmark is given."""

from dataclasses import dataclass

MIN_ROWS = 200


@dataclass(frozen=True)
class Size:
    """How much of the full benchmark to run."""

    scale: float = 1.0
    rounds: int = 500
    repeats: int = 3

    def rows(self, n_rows: int) -> int:
        """Return how many rows to use where the full benchmark has `n_rows`."""
        return max(MIN_ROWS, round(n_rows * self.scale))
