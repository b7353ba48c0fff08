"""Cards about how the model uses its features."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import sum_of_trees
from torch_boost.analysis.shap import has_covers
from torch_boost.estimators.base import fitted
from torch_boost.models.text import display_name
from torch_boost.models.trees import Trees
from torch_boost.plot import features, nodes, plane, shap, shapes
from torch_boost.plot.cards.base import Card, Subject


def importances(subject: Subject) -> Iterator[Card]:
    model = subject.model
    n_used = np.count_nonzero(analysis.importances(model))
    text = f"The model uses {n_used:,} of {model.n_features_in_:,} features."
    yield Card("Importances", text, features.importances(model, ax=Figure()))


def shap_values(subject: Subject) -> Iterator[Card]:
    model = subject.model
    X, _, name = subject.training
    reference = None if has_covers(sum_of_trees("shap_values", model)) else X

    text = (
        f"A dot is what a feature adds to the score of one of up to {shap.MAX_ROWS} rows of {name}, coloured by the "
        "row's value; grey is a category or missing. Beside each name is its mean absolute SHAP value."
    )
    yield Card("SHAP values", text, shap.shap_values(model, X, reference=reference, ax=Figure()))

    text = f"The SHAP values of the first row of {name}. With the expected score, they add up to its score."
    yield Card("One row's score", text, shap.shap_row(model, X, reference=reference, ax=Figure()))


def decision_boundary(subject: Subject) -> Iterator[Card]:
    X, y, _ = subject.training
    title = "Prediction surface" if subject.is_regression else "Decision boundary"
    text = "The prediction over two features, with any others held at typical values. Dots are rows, coloured by label."
    yield Card(title, text, plane.decision_boundary(subject.model, X, y, resolution=150, ax=Figure()))


def shape_functions(subject: Subject) -> Iterator[Card]:
    model = subject.model
    functions = analysis.shape_functions(model)  # once, since it has an entry for each column of a wide table
    for feature in shapes.leading_features(model):
        figure = shapes.draw_shapes(model, functions, subject.training.X, [feature], Figure())
        figure.axes[0].set_title("")  # the card's title names the feature
        yield Card(display_name(feature), "", figure)


def first_tree(subject: Subject) -> Iterator[Card]:
    fitted_model = fitted(subject.model)
    module = fitted_model.module
    if module.n_stages is None:
        tree = subject.model
        title = "The tree"
    elif module.n_stages and all(
        type(submodel) is Trees for submodel in module.submodels()
    ):  # not its subclass, `Stumps`
        tree = subject.model.estimators_[0]
        title = "The first tree"
    else:
        return

    if isinstance(tree, list):  # a round has a tree for each class or output
        tree = tree[0]
        output = "the first output" if subject.is_regression else f"{fitted_model.classes[0]} against the rest"
        title += f" for {output}"

    if isinstance(fitted(tree).module, Trees):
        text = "Read it from left to right, down to three splits."
        yield Card(title, text, nodes.tree(tree, ax=Figure()), wide=True)
