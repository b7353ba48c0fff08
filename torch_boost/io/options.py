"""What the user may say about a file."""

from dataclasses import dataclass
from typing import Any, Self

from torch_boost.data.date_text import MISSING_MARKERS

WHITESPACE = " "


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. What is left as None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header: bool = True
    skip_rows: int | None = None
    units_row: bool = False
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    date_format: str | None = None
    first_index: int | None = None  # of a LIBSVM file's columns
    # The training file's separator and decimal mark. They decide for a file with that separator whose cells do not.
    known_marks: tuple[str, ...] = ()
    # For a model to remember: each date column of the training file, with the order and first year of its `DateStyle`.
    known_dates: tuple[tuple[str, str | None, int | None], ...] = ()

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> Self:
        """Rebuild options from a format that has lists but no tuples."""
        plain: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        plain["known_dates"] = tuple(map(tuple, plain.get("known_dates", ())))
        return cls(**plain)

    @property
    def stated_decimal(self) -> str | None:
        """The decimal mark, if it is given or follows from the thousands separator."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")

    @property
    def missing_markers(self) -> frozenset[str]:
        """The texts that mean a missing cell."""
        return MISSING_MARKERS.union(self.missing).difference(self.not_missing)
