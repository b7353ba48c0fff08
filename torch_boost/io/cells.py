"""Cells as a file holds them, before they are given a meaning."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Cells:
    """One column's cells, with where each came from so that an error can point at it."""

    name: str
    values: pa.ChunkedArray
    places: np.ndarray  # [rows], counted from 1
    unit: str  # what `places` counts: "line" or "row"

    def first(self, chosen: pa.ChunkedArray) -> tuple[str, str]:
        """Give the place and the text of the first cell for which `chosen` is true."""
        row = pc.index(chosen, True).as_py()
        return f"{self.unit} {self.places[row]}", shorten(str(self.values[row].as_py()))


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Tell which cells match the whole pattern, in any letter case. Missing cells give null."""
    return pc.match_substring_regex(text, f"(?i)^(?:{pattern})$")


def count(chosen: pa.ChunkedArray) -> int:
    return pc.sum(chosen).as_py() or 0
