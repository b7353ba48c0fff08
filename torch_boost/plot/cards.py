"""What a report says: cards of a few words with a figure or a table, by topic."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import labelled, sum_of_trees
from torch_boost.analysis.shap import leaf_covers
from torch_boost.estimators.base import fitted
from torch_boost.models.blend import Blend
from torch_boost.models.boosted import BoostedClasses
from torch_boost.models.combiners import Gate, WeightedSum
from torch_boost.models.text import display_name
from torch_boost.models.trees import Trees
from torch_boost.plot import curves, features, members, nodes, plane, probabilities, rows, shap
from torch_boost.plot.canvas import error_name, percent, short

MOST_CLASSES = 12


class Card(NamedTuple):
    """Every word of it is plain text."""

    title: str
    text: str
    shown: Figure | pd.DataFrame
    wide: bool = False


class Subject(NamedTuple):
    """A model and labelled rows. `names` are what the page calls those rows, and the held-out ones."""

    model: Any
    X: Any
    y: Any
    eval_set: Any
    names: tuple[str, str]

    def judged(self) -> tuple[tuple[Any, Any, Any], str]:
        """Return the model with the held-out rows or, if there are none, the others; and their name."""
        if self.eval_set is None:
            return (self.model, self.X, self.y), self.names[0]
        return (self.model, *self.eval_set), self.names[1]


def _errors(it: Subject) -> Iterator[Card]:
    table = analysis.error_curves(it.model, it.X, it.y, eval_set=it.eval_set)
    if table.empty:
        return
    held_out = it.names[1] if it.eval_set is not None else "fit's eval_set"
    labels = {"training": short(it.names[0]), "validation": short(held_out)}
    column, name = ("validation", held_out) if "validation" in table else ("training", it.names[0])
    if table.index.name == "round":
        title = "Error by round"
        text = f"The error on {name} is lowest in round {table[column].idxmin():,}."
    else:
        title = "Error by member count"
        text = "The error of the first members together."
    if "U" in table:
        text += f" U is the total weight that boosting leaves on the rows of {it.names[0]}. It bounds their error."
    yield Card(title, text, curves.draw_errors(it.model, table, labels, Figure()))


def _losses(it: Subject) -> Iterator[Card]:
    table = analysis.loss_curves(it.model)
    loss = str(fitted(it.model).module.variant).replace("torch", "your own").replace("_", " ")
    text = f"The loss that the model was trained on ({loss}), as its fit recorded it."
    if "validation" in table and table["validation"].notna().any():
        text += f" On the fit's validation rows, it is lowest in round {table['validation'].idxmin():,}."
    yield Card("Loss by round", text, curves.loss_curves(it.model, ax=Figure()))


def _probabilities(it: Subject) -> Iterator[Card]:
    given, name = it.judged()
    if len(labelled(*given).y.unique()) < 2:  # there is nothing to rank
        given, name = it._replace(eval_set=None).judged()
    text = f"How well the probabilities rank the rows of {name}. Chance follows the dotted line."
    yield Card("ROC curve", text, probabilities.roc_curve(*given, ax=Figure()))
    text = f"On {name}: how many of the rows that are picked are right, as more of a class is found."
    yield Card("Precision and recall", text, probabilities.precision_recall_curve(*given, ax=Figure()))
    text = f"The rows of {name} in tenths. On the dotted line, the probabilities come true."
    yield Card("Calibration", text, probabilities.calibration_curve(*given, ax=Figure()))


def _values(it: Subject) -> Iterator[Card]:
    given, name = it.judged()
    drawn = f"Up to {rows.MOST_POINTS:,} rows of {name}."
    drawn += " The prediction is the quantile nearest the median." * (len(fitted(it.model).levels) > 1)
    yield Card("Predictions", f"{drawn} On the line, the prediction is exact.", rows.predictions(*given, ax=Figure()))
    text = f"{drawn} A curve or a funnel shows what the model has missed."
    yield Card("Residuals", text, rows.residuals(*given, ax=Figure()))


def _quantiles(it: Subject) -> Iterator[Card]:
    if not (levels := fitted(it.model).levels):
        return
    (model, X, y), name = it.judged()
    truth = labelled(model, X, y).y.cpu()
    predicted = fitted(model).scores(X).cpu()
    is_below = truth.reshape(len(truth), -1) <= predicted
    shares = is_below.reshape(-1, len(levels)).double().mean(0).tolist()
    table = pd.DataFrame({"quantile": map(percent, levels), "rows at or below it": map("{:.1%}".format, shares)})
    yield Card("Quantiles", f"On {name}. Where the two columns agree, the predicted quantiles come true.", table)


def _out_of_bag(it: Subject) -> Iterator[Card]:
    table = analysis.out_of_bag_curve(it.model, it.X, it.y)
    error = _error(it, table["error"].iloc[-1])
    text = (
        f"Judged only by the members that did not draw them, the rows have an error of {error}. This assumes that "
        f"{it.names[0]} holds the training rows in their order; only their number was checked."
    )
    yield Card("Out-of-bag error", text, curves.draw_errors(it.model, table, {"error": "out of bag"}, Figure()))


def _bounds(it: Subject) -> Iterator[Card]:
    table = analysis.bounds(it.model, it.X, it.y)
    if table.empty:
        return
    last = table.iloc[-1]
    verdict = "That is vacuous: a coin does as well. " if last["vacuous"] else ""
    text = (
        f"With 95% confidence, the error on new rows is at most {last['vc_bound']:.0%}. {verdict}The bound adds "
        "√(8/N · ln(4 m(2N) (Q+1)(Q+2) / 0.05)) to the error on N rows, where Q counts the splits and m(2N) the ways "
        "to label 2N rows (Abu-Mostafa, Magdon-Ismail and Lin, Learning From Data, Theorem 2.5)."
    )
    yield Card("VC bound", text, curves.draw_bounds(table, short(it.names[0]), Figure()))


def _mistakes(it: Subject) -> Iterator[Card]:
    if fitted(it.model).is_regression:
        return
    ((model, X, y), name) = it.judged()
    classes = it.model.classes_
    table = []
    truth = labelled(model, X, y).y.cpu().numpy()
    predicted = fitted(model).decisions(X).cpu().numpy()
    for place in np.unique(truth[truth >= 0]):
        own = predicted[truth == place]
        wrong = own[own != place]
        taken_for = str(classes[np.bincount(wrong).argmax()]) if len(wrong) else ""
        table.append((str(classes[place]), len(own), len(wrong) / len(own), taken_for))
    worst = pd.DataFrame(table, columns=["class", "rows", "error", "mostly taken for"]).nlargest(MOST_CLASSES, "error")
    shown = "the worst first" if len(worst) == len(table) else f"the worst {len(worst)} of {len(table):,} classes"
    yield Card("Error by class", f"On {name}, {shown}.", worst.assign(error=worst["error"].map("{:.2%}".format)))


def _margins(it: Subject) -> Iterator[Card]:
    found = analysis.margins(it.model, it.X, it.y)
    module = fitted(it.model).module
    stages = None
    if isinstance(module, BoostedClasses) and (n_rounds := len(module.history)):
        stages = sorted({max(1, n_rounds // 20), max(1, n_rounds // 4), n_rounds})
    unit = "the rounds' votes" if isinstance(module, BoostedClasses) else "probability"
    text = f"The true class's lead in {unit}, on {it.names[0]}: below 0, the model is wrong."
    text += f" The smallest is {found.min():.4g}."
    yield Card("Margins", text, rows.margins(it.model, it.X, it.y, n_estimators=stages, ax=Figure()))


def _hardest(it: Subject) -> Iterator[Card]:
    table = analysis.hardest_rows(it.model, it.X, it.y)
    if "weight" in table:
        text = "Boosting weighs these most."
        table["weight"] = table["weight"].map(lambda share: f"{100 * share:.3g}%")
    else:
        text = "These have the largest misses." if fitted(it.model).is_regression else "These have the lowest margins."
    if not fitted(it.model).is_regression:
        table = table.astype({"label": str, "prediction": str}).assign(margin=table["margin"].map("{:.3f}".format))
    table.insert(0, table.index.name or "row", table.index.map(str), allow_duplicates=True)
    yield Card("Hardest rows", f"{text} Check them in {it.names[0]}: a label may be wrong.", table)


def _blended(it: Subject) -> Iterator[Card]:
    if not isinstance(blend := fitted(it.model).module, Blend):
        return
    data = labelled(it.model, it.X, it.y)
    errors = [_error(it, float(data.mean(data.losses(member.on(data.rows))))) for member in blend.readers()]
    table = pd.DataFrame({"member": blend.names, error_name(it.model): errors})
    if isinstance(blend.combiner, WeightedSum | Gate):
        name = "weight" if isinstance(blend.combiner, WeightedSum) else "mean weight"
        table[name] = blend.combiner.shares(len(errors), data.rows).cpu().numpy().round(4)
    text = f"The error is on {it.names[0]}."
    if blend.out_of_fold is not None:
        table["held out"] = [f"{score:.4g}" for score in blend.out_of_fold.scores[:-1].tolist()]
        text += f" Held out is the {blend.out_of_fold.metric} in training, on rows that the member had not seen."
    yield Card("Each member alone", text, table)


def _ambiguity(it: Subject) -> Iterator[Card]:
    split = analysis.ambiguity(it.model, it.X, it.y)
    text = (
        f"The average member's squared error, {split.member_error:.4g}, is the ensemble's {split.blend_error:.4g} plus "
        f"the members' spread of {split.spread:.4g} around it. The spread is what averaging gains."
    )
    yield Card("What averaging gains", text, members.draw_ambiguity(it.model, split, Figure()))


def _disagreement(it: Subject) -> Iterator[Card]:
    kept = rows.spread_evenly(len(fitted(it.model).rows(it.X)))
    matrix = analysis.disagreement(it.model, rows.given_rows(it.model, it.X, kept))
    if len(matrix) > 1:
        mean = _error(it, matrix.sum() / (matrix.size - len(matrix)))
        is_regression = fitted(it.model).is_regression
        differ = f"have a mean squared difference of {mean}" if is_regression else f"differ on {mean} of the rows"
        text = f"Two members {differ} on average, judged on up to {rows.MOST_POINTS:,} rows."
        yield Card("Disagreement", text, members.draw_disagreement(it.model, matrix, Figure()))


def _importances(it: Subject) -> Iterator[Card]:
    n_used = np.count_nonzero(analysis.importances(it.model))
    text = f"The model uses {n_used:,} of {it.model.n_features_in_:,} features."
    yield Card("Importances", text, features.importances(it.model, ax=Figure()))


def _boundary(it: Subject) -> Iterator[Card]:
    text = "The prediction over two features, with any others held at typical values. Dots are rows, coloured by truth."
    title = "Prediction surface" if fitted(it.model).is_regression else "Decision boundary"
    yield Card(title, text, plane.decision_boundary(it.model, it.X, it.y, resolution=150, ax=Figure()))


def _shap(it: Subject) -> Iterator[Card]:
    trees = sum_of_trees("shap_values", it.model)
    reference = it.X if leaf_covers(it.model, trees, None) is None else None
    text = (
        f"A dot is what a feature adds to the score of one of up to {shap.MOST_ROWS} rows of {it.names[0]}, coloured "
        "by the row's value; grey is a category or missing. Beside each name stands the mean size."
    )
    yield Card("SHAP values", text, shap.shap_values(it.model, it.X, reference=reference, ax=Figure()))
    text = f"The SHAP values of the first row of {it.names[0]}. With the expected score, they add up to its score."
    yield Card("One row's score", text, shap.shap_row(it.model, it.X, reference=reference, ax=Figure()))


def _shapes(it: Subject) -> Iterator[Card]:
    shapes = analysis.shape_functions(it.model)  # once, since it has an entry for each column of a wide table
    for feature in features.leading_features(it.model)[: features.N_SHAPES]:
        figure = features.draw_shapes(it.model, shapes, it.X, [feature], Figure())
        figure.axes[0].set_title("")
        yield Card(display_name(feature), "", figure)


def _tree(it: Subject) -> Iterator[Card]:
    model = it.model
    title = "The tree"
    if (module := fitted(model).module).n_stages is not None:
        if not module.n_stages or not all(type(reader) is Trees for reader in module.readers()):
            return
        model = model.estimators_[0]
        title = "The first tree"
        if isinstance(model, list):
            classes = fitted(it.model).classes
            output = f"{classes[0]} against the rest" if len(classes) else "the first output"
            model = model[0]
            title = f"The first tree for {output}"
    if isinstance(fitted(model).module, Trees):
        text = "Read it from left to right, down to three splits."
        yield Card(title, text, nodes.tree(model, ax=Figure()), wide=True)


def _error(it: Subject, value: float) -> str:
    return f"{value:.4g}" if fitted(it.model).is_regression else f"{value:.2%}"


TOPICS: dict[str, list[Callable[[Subject], Iterator[Card]]]] = {
    "Errors": [_errors, _losses, _out_of_bag, _bounds, _values, _quantiles, _margins, _hardest, _mistakes],
    "Probabilities": [_probabilities],
    "Members": [_blended, _ambiguity, _disagreement],
    "Features": [_importances, _shap, _boundary],
    "What each feature adds to the score": [_shapes],
    "Tree": [_tree],
}
