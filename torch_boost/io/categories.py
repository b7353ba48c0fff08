"""Text cells as categories or labels."""

import string
import unicodedata
import warnings
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from torch_boost.io.cells import Cells
from torch_boost.io.names import fold
from torch_boost.io.numbers import is_number


def parse_categories(cells: Cells, known: np.ndarray | None = None) -> pd.Series:
    """Give trimmed cells as text; a cell that stands for one of the `known` values becomes that value."""
    spellings = pc.unique(cells.values).drop_null()
    codes = pc.index_in(cells.values, spellings).fill_null(-1).to_numpy()
    values: list[object] = [unicodedata.normalize("NFC", spelling) for spelling in spellings.to_pylist()]
    if known is None:
        _warn_of_twins(cells.name, values)
    else:
        values = _match(values, known.tolist())
        _warn_of_twins(cells.name, [*known.tolist(), *values], settled=set(known.tolist()))
    return pd.Series(np.array([*values, None], dtype=object)[codes], dtype=object)


def _match(spellings: list[object], known: list[object]) -> list[object]:
    by_text = {unicodedata.normalize("NFC", str(value)).strip(): value for value in known}
    # Known text is compared as text, so that the codes "01" and "1" stay apart.
    by_value = {_value_of(str(value)): value for value in known if not isinstance(value, str)}

    def match(text: str) -> object:
        unseen = float(text.replace(",", ".")) if by_value and is_number(text) else text
        return by_text.get(text, by_value.get(_value_of(text), unseen))

    return [match(str(text)) for text in spellings]


def _value_of(text: str) -> object:
    if is_number(text):
        return Decimal(text.replace(",", "."))
    return {"true": 1, "false": 0}.get(text.lower(), text)


def _warn_of_twins(name: str, values: Iterable[object], settled: set[object] | None = None) -> None:
    seen: dict[str, object] = {}
    for value in values:
        if not isinstance(value, str):
            continue
        twin = seen.setdefault(fold(value).strip(string.whitespace + ".\0") or value, value)
        if twin != value and value not in (settled or ()):
            warnings.warn(
                f"Column {name!r}: {value!r} and {twin!r} count as different values. "
                "If they mean the same, spell them the same.",
                stacklevel=2,
            )
            return
