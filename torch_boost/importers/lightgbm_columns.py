"""The columns of a LightGBM model.

It stores the categories of a DataFrame's category columns in order, but not which columns those were. An ordered one
looks like any numeric column, so the lists are matched to the columns by the codes that training saw.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torch_boost.importers.columns import CATEGORIES_ADVICE, NO_CODES, Columns, Header, check_covers_codes
from torch_boost.importers.source import UnsupportedModelError
from torch_boost.models.checks import require

_UNUSED = "none"  # describes a column that was too nearly constant to split


class _Matching(NamedTuple):
    """The best way found to give the first lists a column each."""

    score: int
    positions: tuple[int, ...]
    is_unique: bool


def read_columns(
    header: Header,
    *,
    descriptions: list[str],
    declared: str,
    listed: dict[int, np.ndarray],
    stored: list[list[Any]],
    given: Mapping[Any, Sequence[Any]] | None,
) -> Columns:
    """Return the columns, from their `descriptions` in the model, and the `stored` or the user's `given` categories.

    `declared` is the setting `categorical_feature`, and `listed` has the codes in the splits.
    """
    require(len(descriptions) == header.n_features, "its columns and their descriptions differ in number")
    codes = {int(position): NO_CODES for position in declared.split(",") if position.isdecimal()}
    for position, description in enumerate(descriptions):
        if description != _UNUSED and not description.startswith("["):
            seen = np.array(description.split(":"), np.int64)
            codes[position] = seen[seen >= 0]
    for position, in_splits in listed.items():
        codes[position] = np.union1d(codes.get(position, NO_CODES), in_splits)

    if given is None:
        lists = dict(zip(_match_columns(stored, descriptions, codes), stored, strict=True))
    else:
        lists = header.by_position(given)
        _check_given(lists, len(stored), codes, header)

    # A column of codes that is never split may as well be numbers, which get no warnings of unseen categories.
    return header.columns({key: known for key, known in codes.items() if len(known) or key in lists}, lists)


def _check_given(lists: dict[int, list[Any]], n_stored: int, codes: dict[int, np.ndarray], header: Header) -> None:
    if len(lists) < n_stored:
        raise UnsupportedModelError(
            f"it was trained on {n_stored} category columns, but categories names {len(lists)}. Name them all."
        )
    for position, values in lists.items():
        check_covers_codes(values, codes.get(position, NO_CODES), header.name_of(position))


def _match_columns(lists: list[list[Any]], descriptions: list[str], codes: dict[int, np.ndarray]) -> tuple[int, ...]:
    """Return the ascending columns that suit the `lists` best. Refuse to choose between equally good ones."""
    best = {0: _Matching(0, (), is_unique=True)}  # by the number of lists that have a column
    for position, description in enumerate(descriptions):
        for n_matched in sorted(best.keys() - {len(lists)}, reverse=True):
            score = _match_score(lists[n_matched], description, codes.get(position))
            if score is None:
                continue

            earlier = best[n_matched]
            extended = _Matching(earlier.score + score, (*earlier.positions, position), earlier.is_unique)
            rival = best.get(n_matched + 1)
            if rival is None or extended.score > rival.score:
                best[n_matched + 1] = extended
            elif extended.score == rival.score:
                best[n_matched + 1] = rival._replace(is_unique=False)

    if len(lists) not in best or not best[len(lists)].is_unique:
        raise UnsupportedModelError(
            f"it does not show which {len(lists)} of its columns had pandas' category type. Name them all, as "
            f"{CATEGORIES_ADVICE}."
        )
    return best[len(lists)].positions


def _match_score(categories: list[Any], description: str, codes: np.ndarray | None) -> int | None:
    """Rate how well a column suits a list of categories, or return None if its numbers cannot be the list's codes."""
    if codes is not None:
        return 2 if (codes < len(categories)).all() else None
    if description == _UNUSED:
        return 0

    lowest, highest = map(float, description.strip("[]").split(":"))
    if not (lowest.is_integer() and highest.is_integer() and 0 <= lowest <= highest < len(categories)):
        return None
    # This much is a guess, so it is made only for text, with which a wrong one fails on the first DataFrame.
    is_text = all(isinstance(category, str) for category in categories)
    return 1 if is_text and highest == len(categories) - 1 else 0
