"""A column's cells as a file holds them, with the location of each."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.wording import option

INVISIBLE = "\0 \u200b\u200e\u200f\u202a\u202c\ufeff"  # what pasting from a web page leaves round a cell


@dataclass(frozen=True)
class Cells:
    """One column's cells, with where each came from so that an error can point at it."""

    name: str
    values: pa.ChunkedArray
    row_numbers: np.ndarray  # [rows], counted from 1
    unit: str  # what `row_numbers` counts: "line", "sheet row" or "row"

    def first(self, mask: pa.ChunkedArray) -> tuple[str, str]:
        """Return the location, such as "line 3", and the text of the first cell for which `mask` is true."""
        row = pc.index(mask, True).as_py()
        return f"{self.unit} {self.row_numbers[row]}", shorten(str(self.values[row].as_py()))

    def text(self) -> pa.ChunkedArray:
        """Return the values as strings."""
        try:
            return self.values.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise ValueError(
                f"Column {self.name!r} holds {self.values.type}, which is not numbers, dates or text. "
                f"Pass {option('ignore', [self.name])}."
            ) from None

    def trimmed(self, missing_markers: frozenset[str]) -> "Cells":
        """Return the cells as text without the spaces round it, and null where they are missing."""
        text = pc.utf8_trim(pc.utf8_trim_whitespace(self.text()), INVISIBLE)
        return replace(self, values=with_nulls(text, missing_markers))


def with_nulls(text: pa.ChunkedArray, missing_markers: frozenset[str]) -> pa.ChunkedArray:
    """Replace each cell that is one of the markers by null."""
    is_missing = pc.is_in(text, pa.array(sorted(missing_markers), pa.string()))
    return pc.if_else(is_missing, None, text)


def matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Say which cells match the whole pattern, in any letter case. Missing cells give null."""
    return pc.match_substring_regex(text, f"(?i)^(?:{pattern})$")


def count(mask: pa.ChunkedArray) -> int:
    """Return the number of true cells."""
    return pc.sum(mask).as_py() or 0


def shorten(text: str, max_length: int = 60) -> str:
    """Cut a text to a length that suits a message."""
    return text if len(text) <= max_length else text[: max_length - 3] + "..."
