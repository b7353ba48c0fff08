"""The Markdown that the experiments print."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def percent(fraction: float) -> str:
    """Return the cell for a fraction, in a column of percentages."""
    return f"{100 * fraction:.2f}"
