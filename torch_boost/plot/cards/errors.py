"""Cards about how well the model predicts, and where it goes wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.labelled import encode_rows
from torch_boost.estimators.base import fitted
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.plot import curves, probabilities, rows
from torch_boost.plot.canvas import percent, short
from torch_boost.plot.cards.base import Card, Subject
from torch_boost.plot.sampling import MAX_POINTS

MAX_CLASSES = 12


def error_curves(subject: Subject) -> Iterator[Card]:
    X, y, name = subject.training
    if subject.held_out is None:
        eval_set = None
        held_out_name = "fit's eval_set"
    else:
        eval_set = (subject.held_out.X, subject.held_out.y)
        held_out_name = subject.held_out.name

    table = analysis.error_curves(subject.model, X, y, eval_set=eval_set)
    if table.empty:
        return
    names = {"training": name, "validation": held_out_name}

    if table.index.name == "round":
        column = "validation" if "validation" in table else "training"
        title = "Error by round"
        text = f"The error on {names[column]} is lowest in round {table[column].idxmin():,}."
    else:
        title = "Error by member count"
        text = "The ensemble's error as its members are added."
    if "U" in table:
        text += f" U is the total weight that boosting leaves on the rows of {name}. It bounds their error."

    labels = {column: short(label) for column, label in names.items()}
    yield Card(title, text, curves.draw_errors(subject.model, table, labels, Figure()))


def loss_curves(subject: Subject) -> Iterator[Card]:
    table = analysis.loss_curves(subject.model)
    loss = str(fitted(subject.model).module.variant).replace("torch", "your own").replace("_", " ")
    text = f"The loss that the model was trained on ({loss}), as its fit recorded it."
    if "validation" in table and table["validation"].notna().any():
        text += f" On the fit's validation rows, it is lowest in round {table['validation'].idxmin():,}."
    yield Card("Loss by round", text, curves.loss_curves(subject.model, ax=Figure()))


def out_of_bag_curve(subject: Subject) -> Iterator[Card]:
    X, y, name = subject.training
    table = analysis.out_of_bag_curve(subject.model, X, y)
    error = subject.format_error(table["error"].iloc[-1])
    text = f"Predicted only by the members that did not draw them, the rows of {name} have an error of {error}."
    if subject.model.module_.draws[-1].checksum is None:
        text += " This assumes that they are the training rows in their order, which this model cannot check."
    yield Card("Out-of-bag error", text, curves.draw_errors(subject.model, table, {"error": "out of bag"}, Figure()))


def vc_bound(subject: Subject) -> Iterator[Card]:
    X, y, name = subject.training
    table = analysis.bounds(subject.model, X, y)
    if table.empty:
        return

    last_round = table.iloc[-1]
    text = f"With 95% confidence, the error on new rows is at most {last_round['vc_bound']:.0%}."
    if last_round["vacuous"]:
        text += " That is vacuous: a coin does as well."
    text += (
        " The bound adds √(8/N · ln(4 m(2N) (Q+1)(Q+2) / 0.05)) to the error on N rows, where Q counts the splits and "
        "m(2N) the ways to label 2N rows (Abu-Mostafa, Magdon-Ismail and Lin, Learning From Data, Theorem 2.5)."
    )
    yield Card("VC bound", text, curves.draw_bounds(table, short(name), Figure()))


def predictions_and_residuals(subject: Subject) -> Iterator[Card]:
    model = subject.model
    X, y, name = subject.evaluation
    sample = f"Up to {MAX_POINTS:,} rows of {name}."
    if len(fitted(model).levels) > 1:
        sample += " The prediction is the quantile nearest the median."

    text = f"{sample} On the line, the prediction is exact."
    yield Card("Predictions", text, rows.predictions(model, X, y, ax=Figure()))

    text = f"{sample} A curve or a funnel shows a pattern that the model has not learned."
    yield Card("Residuals", text, rows.residuals(model, X, y, ax=Figure()))


def quantile_coverage(subject: Subject) -> Iterator[Card]:
    fitted_model = fitted(subject.model)
    levels = fitted_model.levels
    if not levels:
        return

    X, y, name = subject.evaluation
    targets = encode_rows(subject.model, X, y).targets.cpu()
    is_covered = targets <= fitted_model.scores(X).cpu()
    coverage = is_covered.reshape(-1, len(levels)).double().mean(0).tolist()
    columns = {
        "quantile": [percent(level) for level in levels],
        "rows at or below it": [f"{fraction:.1%}" for fraction in coverage],
    }
    text = f"On {name}. Where the two columns agree, the predicted quantiles are well calibrated."
    yield Card("Quantiles", text, pd.DataFrame(columns))


def margins(subject: Subject) -> Iterator[Card]:
    model = subject.model
    X, y, name = subject.training
    smallest = analysis.margins(model, X, y).min()

    module = fitted(model).module
    unit = "probability"
    stages = None
    if isinstance(module, BoostedClasses):
        unit = "the rounds' votes"
        n_rounds = len(module.history)
        if n_rounds:
            stages = sorted({max(1, n_rounds // 20), max(1, n_rounds // 4), n_rounds})

    text = f"The true class's lead in {unit}, on {name}: below 0, the model is wrong. The smallest is {smallest:.4g}."
    yield Card("Margins", text, rows.margins(model, X, y, n_estimators=stages, ax=Figure()))


def hardest_rows(subject: Subject) -> Iterator[Card]:
    X, y, name = subject.training
    table = analysis.hardest_rows(subject.model, _without_identifiers(X), y)
    if "weight" in table:
        reason = "Boosting weighs these most."
        table["weight"] = table["weight"].map(lambda weight: f"{100 * weight:.3g}%")
    elif subject.is_regression:
        reason = "These have the largest residuals."
    else:
        reason = "These have the lowest margins."

    if not subject.is_regression:
        table = table.astype({"label": str, "prediction": str})
        table["margin"] = table["margin"].map("{:.3f}".format)
    text = f"{reason} Check them in {name}: a label may be wrong."
    if table.index.name is None:
        text += " Rows are counted from 0."
    table.insert(0, table.index.name or "row", table.index.map(str), allow_duplicates=True)
    yield Card("Hardest rows", text, table)


def _without_identifiers(X: Any) -> Any:
    """Drop a DataFrame's index, which may name people, unless it is a file's numbering of its lines or rows."""
    if not isinstance(X, pd.DataFrame):
        return X
    if X.index.name in ("line", "row") and X.index.dtype.kind == "i":
        return X
    return X.reset_index(drop=True)


def error_by_class(subject: Subject) -> Iterator[Card]:
    if subject.is_regression:
        return
    model = subject.model
    X, y, name = subject.evaluation
    codes = encode_rows(model, X, y).y.cpu().numpy()
    predicted = fitted(model).decisions(X).cpu().numpy()

    records = []
    for code in np.unique(codes[codes >= 0]):
        predictions = predicted[codes == code]
        mistakes = predictions[predictions != code]
        confused_with = str(model.classes_[np.bincount(mistakes).argmax()]) if len(mistakes) else ""
        records.append((str(model.classes_[code]), len(predictions), len(mistakes) / len(predictions), confused_with))

    table = pd.DataFrame(records, columns=["class", "rows", "error", "most confused with"])
    worst = table.nlargest(MAX_CLASSES, "error")
    worst = worst.assign(error=worst["error"].map("{:.2%}".format))
    shown = "the worst first" if len(worst) == len(table) else f"the worst {len(worst)} of {len(table):,} classes"
    yield Card("Error by class", f"On {name}, {shown}.", worst)


def probability_curves(subject: Subject) -> Iterator[Card]:
    model = subject.model
    X, y, name = subject.evaluation
    if len(encode_rows(model, X, y).y.unique()) < 2:  # there is nothing to rank
        X, y, name = subject.training

    text = f"How well the probabilities rank the rows of {name}. Random guessing follows the dotted line."
    yield Card("ROC curve", text, probabilities.roc_curve(model, X, y, ax=Figure()))

    text = f"On {name}: the fraction of predicted positives that are right, as more of a class is found."
    yield Card("Precision and recall", text, probabilities.precision_recall_curve(model, X, y, ax=Figure()))

    text = f"The rows of {name} in ten bins of equal size. Calibrated probabilities lie on the dotted line."
    yield Card("Calibration", text, probabilities.calibration_curve(model, X, y, ax=Figure()))
