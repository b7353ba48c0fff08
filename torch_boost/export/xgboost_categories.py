"""Categories as XGBoost knows them: integer codes from 0, and a table that gives each code a name."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

MAX_CODES = 2**17  # XGBoost keeps a bit for every code up to a split's largest
INT64_TYPE = 15  # XGBoost's number for that type


class Encoding(NamedTuple):
    """One column's categories. Both arrays are empty if it has none."""

    codes: np.ndarray  # XGBoost's code for each of our categories
    names: np.ndarray  # the integer or text that each code stands for, from code 0

    @property
    def is_categorical(self) -> bool:
        return len(self.codes) > 0


NUMERIC = Encoding(np.empty(0, np.int64), np.empty(0, object))


def encode_categories(categories: np.ndarray | None) -> Encoding:
    """Give codes to a column's sorted `categories`. Where it can be, a code is what the model's `encode` gives."""
    if categories is None or not len(categories):
        return NUMERIC

    indices = np.arange(len(categories))
    if categories.dtype.kind != "f":
        return Encoding(indices, categories.astype(object))

    is_integer = (categories == categories.round()) & (np.abs(categories) < 2**63)
    if not is_integer.all():
        return Encoding(indices, categories.astype(str).astype(object))

    integers = categories.astype(np.int64)
    if integers[0] < 0 or integers[-1] >= MAX_CODES:
        return Encoding(indices, integers)
    return Encoding(integers, np.arange(integers[-1] + 1))


def recoding_table(encodings: list[Encoding]) -> dict[str, Any]:
    """Return the table by which XGBoost recodes a DataFrame's categories."""
    if not any(encoding.is_categorical for encoding in encodings):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}

    columns: list[dict[str, Any]] = []
    sorted_codes: list[int] = []  # each column's codes, in the order of their names
    segments = [0]
    for encoding in encodings:
        codes = range(len(encoding.names))
        if encoding.names.dtype.kind == "i":
            columns.append({"type": INT64_TYPE, "values": encoding.names.tolist()})
            sorted_codes += codes
        else:
            texts = [name.encode() for name in encoding.names]
            columns.append(_text_column(texts))
            sorted_codes += sorted(codes, key=texts.__getitem__)
        segments.append(len(sorted_codes))
    return {"enc": columns, "feature_segments": segments, "sorted_idx": sorted_codes}


def _text_column(texts: list[bytes]) -> dict[str, list[int]]:
    """Return `texts` as one list of signed bytes, with the offsets that delimit them."""
    offsets = [0, *accumulate(map(len, texts))] if texts else []
    return {"offsets": offsets, "values": np.frombuffer(b"".join(texts), np.int8).tolist()}
