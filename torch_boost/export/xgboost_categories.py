"""Categories as XGBoost knows them: integer codes from 0, and a table that gives each code a name.

The table has further names, because XGBoost 3.2 misreads a DataFrame in two ways and says nothing:

- It takes a name that is not in the table for the next one in sorted order. So a *guard* stands just before each name.
  No split lists its code, and so an unseen category goes where missing values go.
- It cuts the UTF-8 bytes of pandas' categories at the names' lengths in characters. So each piece that this makes of
  the model's categories is an *alias*, whose code goes wherever the category does.
"""

import json
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

MAX_CODES = 2**17  # XGBoost keeps a bit for every code up to a split's largest
UNUSED_CODE = 4 * MAX_CODES  # beyond all aliases and guards
NO_ALIAS = -1
COUNTS_ATTRIBUTE = "torch_boost_category_counts"  # by which `from_xgboost` tells categories from aliases and guards
INT64_TYPE = 15  # XGBoost's number for that type

# XGBoost compares text as signed bytes, so "é" comes before "a".
_SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))
_LOWEST_BYTE = 0x80
_HIGHEST_BYTE = 0x7F


class Encoding(NamedTuple):
    """One column's categories. All fields are empty if it has none."""

    codes: np.ndarray  # XGBoost's code for each of our categories
    aliases: np.ndarray  # a second code for each, or NO_ALIAS
    names: list[Any]  # the integer or the bytes that each code stands for, from code 0
    is_ambiguous: bool = False  # whether two categories are the same once they are cut

    @property
    def is_categorical(self) -> bool:
        return len(self.codes) > 0

    @property
    def has_aliases(self) -> bool:
        return bool((self.aliases != NO_ALIAS).any())


NUMERIC = Encoding(np.empty(0, np.int64), np.empty(0, np.int64), [])


def encode_categories(categories: np.ndarray | None) -> Encoding:
    """Give codes to a column's `categories`. Where it can be, a code is what the model's `encode` gives."""
    if categories is None or not len(categories):
        return NUMERIC
    if categories.dtype.kind != "f":
        return _text_encoding(categories.tolist())

    is_integer = (categories == categories.round()) & (np.abs(categories) < 2**63)
    if not is_integer.all():
        return _text_encoding(categories.astype(str).tolist())

    integers = categories.astype(np.int64)
    no_aliases = np.full_like(integers, NO_ALIAS)
    if integers[0] < 0 or integers[-1] >= MAX_CODES:
        return Encoding(np.arange(len(integers)), no_aliases, integers.tolist())
    return Encoding(integers, no_aliases, list(range(integers[-1] + 1)))


def _text_encoding(texts: list[str]) -> Encoding:
    names = [text.encode() for text in texts]
    aliases = np.full(len(texts), NO_ALIAS)
    is_ambiguous = False

    joined = b"".join(names)
    bounds = accumulate(map(len, texts), initial=0)
    taken = set(names)
    for code, (start, stop) in enumerate(pairwise(bounds)):
        piece = joined[start:stop]
        if piece not in taken:
            aliases[code] = len(names)
            names.append(piece)
            taken.add(piece)
        elif piece != names[code]:
            is_ambiguous = True
    return Encoding(np.arange(len(texts)), aliases, names, is_ambiguous)


def counts_attribute(encodings: list[Encoding]) -> dict[str, str]:
    """Return the model's attribute that says how many of each column's first names stand for categories."""
    counts = [int(encoding.codes.max(initial=-1)) + 1 for encoding in encodings]
    return {COUNTS_ATTRIBUTE: json.dumps(counts)} if any(counts) else {}


def recoding_table(encodings: list[Encoding]) -> dict[str, Any]:
    """Return the table by which XGBoost recodes a DataFrame's categories."""
    if not any(encoding.is_categorical for encoding in encodings):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}

    columns: list[dict[str, Any]] = []
    sorted_codes: list[int] = []  # each column's codes, in the order of their names
    segments = [0]
    for encoding in encodings:
        if not encoding.is_categorical:
            columns.append({"offsets": [], "values": []})
            sort_keys = []
        elif isinstance(encoding.names[0], int):
            sort_keys = _guarded_integers(encoding.names)
            columns.append({"type": INT64_TYPE, "values": sort_keys})
        else:
            texts = _guarded_texts(encoding.names)
            columns.append(_text_column(texts))
            sort_keys = [text.translate(_SIGNED_ORDER) for text in texts]
        sorted_codes += sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
        segments.append(len(sorted_codes))
    return {"enc": columns, "feature_segments": segments, "sorted_idx": sorted_codes}


def _guarded_integers(integers: list[int]) -> list[Any]:
    guards = {integer - 1 for integer in integers}
    guards.add(np.iinfo(np.int64).max)
    return integers + sorted(guards.difference(integers))


def _guarded_texts(texts: list[bytes]) -> list[bytes]:
    guards = {_just_before(text) for text in texts if text}
    guards.add(bytes([_HIGHEST_BYTE, _HIGHEST_BYTE]))
    return texts + sorted(guards.difference(texts))


def _just_before(text: bytes) -> bytes:
    """Return a text that sorts before this one, with no name between them that anyone would use."""
    if text[-1] == _LOWEST_BYTE:
        return text[:-1]
    return text[:-1] + bytes([(text[-1] - 1) % 256, _HIGHEST_BYTE])


def _text_column(texts: list[bytes]) -> dict[str, list[int]]:
    """Return `texts` as one list of signed bytes, with the offsets that delimit them."""
    offsets = list(accumulate(map(len, texts), initial=0))
    return {"offsets": offsets, "values": np.frombuffer(b"".join(texts), np.int8).tolist()}
