"""What the user may say about how a file is written."""

from dataclasses import dataclass

WHITESPACE = " "
MISSING_MARKERS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "<NA>", "NULL", "null"})


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. What is left as None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    header: bool = True
    skip_rows: int | None = None
    units_row: bool = False
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    date_format: str | None = None

    @property
    def missing_markers(self) -> frozenset[str]:
        return MISSING_MARKERS.union(self.missing).difference(self.not_missing)
