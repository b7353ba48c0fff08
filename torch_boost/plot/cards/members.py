"""Cards about the members of a blend or a uniform ensemble."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.labelled import encode_rows
from torch_boost.estimators.base import fitted
from torch_boost.models.blend import Blend
from torch_boost.models.combiners import Gate, WeightedSum
from torch_boost.plot.canvas import error_name
from torch_boost.plot.cards.base import Card, Subject
from torch_boost.plot.members import draw_ambiguity, draw_disagreement
from torch_boost.plot.sampling import MAX_POINTS, sample_rows


def leaderboard(subject: Subject) -> Iterator[Card]:
    table = getattr(subject.model, "leaderboard_", None)
    if table is None:
        return

    loss = "RMSE" if subject.is_regression else "log loss"
    text = f"Each member's {loss} on rows that it had not seen, and its folds' mean number of rounds or epochs."
    yield Card("Leaderboard", text, table.round({"weight": 2, "seconds": 1}).reset_index())


def blend_members(subject: Subject) -> Iterator[Card]:
    blend = fitted(subject.model).module
    if not isinstance(blend, Blend):
        return

    X, y, name = subject.training
    data = encode_rows(subject.model, X, y)
    errors = [float(data.error(member.chunked_scores(data.rows))) for member in blend.submodels()]
    table = pd.DataFrame({"member": blend.names})
    table[error_name(subject.model)] = [subject.format_error(error) for error in errors]
    text = f"The error is on {name}."

    if isinstance(blend.combiner, WeightedSum | Gate):
        column = "weight" if isinstance(blend.combiner, WeightedSum) else "mean weight"
        table[column] = blend.combiner.member_weights(len(errors), data.rows).cpu().numpy().round(4)
    if blend.out_of_fold is not None:
        table["held out"] = [f"{score:.4g}" for score in blend.out_of_fold.scores[:-1].tolist()]
        text += f" Held out is the {blend.out_of_fold.metric} in training, on rows that the member had not seen."
    yield Card("Each member alone", text, table)


def ambiguity(subject: Subject) -> Iterator[Card]:
    split = analysis.ambiguity(subject.model, subject.training.X, subject.training.y)
    text = (
        f"The average member's squared error, {split.member_error:.4g}, is the ensemble's {split.blend_error:.4g} plus "
        f"the members' spread of {split.spread:.4g} around it. The spread is what averaging gains."
    )
    yield Card("What averaging gains", text, draw_ambiguity(subject.model, split, Figure()))


def disagreement(subject: Subject) -> Iterator[Card]:
    matrix = analysis.disagreement(subject.model, sample_rows(subject.model, subject.training.X))
    n_members = len(matrix)
    if n_members < 2:
        return

    n_pairs = n_members * (n_members - 1)
    mean = subject.format_error(matrix.sum() / n_pairs)
    differ = f"have a mean squared difference of {mean}" if subject.is_regression else f"differ on {mean} of the rows"
    text = f"Two members {differ} on average, measured on up to {MAX_POINTS:,} rows."
    yield Card("Disagreement", text, draw_disagreement(subject.model, matrix, Figure()))
