"""Finding a column by the name that a person or a model has for it."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from torch_boost.data.wording import option


def normalize_name(name: str) -> str:
    """Reduce a name to what a reader would see as the same name."""
    # numpy.savetxt writes the header as a comment.
    return unicodedata.normalize("NFKC", name).strip().removeprefix("# ").casefold()


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """Return the exact match, else the only one that differs just in letter case, Unicode form or "_" for a space."""
    if wanted in names:
        return wanted
    key = normalize_name(wanted).replace(" ", "_")  # as in a model from LightGBM
    alike = [name for name in names if normalize_name(name).replace(" ", "_") == key]
    return alike[0] if len(alike) == 1 else None


def listing(names: Sequence[object], max_shown: int = 12) -> str:
    """Return the first names in quotes, and how many more there are."""
    text = ", ".join(repr(str(name)) for name in names[:max_shown])
    if len(names) > max_shown:
        text += f" and {len(names) - max_shown:,} more"
    return text


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """Return a sentence to append that offers the name most like `word`, or nothing if none is alike."""
    matches = difflib.get_close_matches(word, known, n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def explain_absence(absent: Sequence[str], names: Sequence[str], has_header: bool) -> str:
    """Return the message for `absent` columns, which a file with these `names` lacks."""
    problem = f"There is no column {listing(absent)}."
    if not has_header:
        return f"{problem} Without a header, the columns are {names[0]} to {names[-1]}."

    problem += f" The columns are {listing(names)}."
    no_header = option("header", False)
    if all(name.isdigit() for name in absent):
        return f"{problem} If the file has no header, pass {no_header}."
    if hint := suggestion(absent[0], names, cutoff=0.6):
        return problem + hint
    return f"{problem} If those are not the names, pass {option('skip_rows')}, {option('separator')} or {no_header}."
