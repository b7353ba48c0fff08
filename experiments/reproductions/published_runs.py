"""The experiments behind the published results, each with the figures that it is compared with."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_hastie_10_2

import torch_boost as tb
from experiments.reproductions.data import Rows, file_names, read_split
from experiments.reproductions.verdicts import Result, exact, near, percent
from torch_boost import analysis, plot
from torch_boost.io.atomic import replacing
from torch_boost.plot.curves import draw_errors

COURSE = "Lin's course"
HASTIE = "Hastie et al."
RERUN = "rerun"
FREUND_1996 = "Freund, Schapire 1996"
SCHAPIRE_1997 = "Schapire et al. 1997"

COURSE_SEEDS = 20
SPHERE_SEEDS = 5
SPHERE_TRAIN_ROWS = 2000
SPHERE_TEST_ROWS = 10_000

FILES = {
    "course": ["course/train.dat", "course/test.dat"],
    "spheres": [],
    "satimage": file_names("satimage"),
    "letter": file_names("letter"),
}


class Setting(NamedTuple):
    data: Path
    out: Path
    max_rounds: int

    def rounds(self, wanted: int) -> int:
        return min(wanted, self.max_rounds)

    def needing_rounds(self, n_rounds: int, *results: Result) -> Iterator[Result]:
        """Yield results that need `n_rounds`, without a verdict if they had fewer."""
        for result in results:
            yield result if n_rounds <= self.max_rounds else result._replace(verdict=f"cut to {self.max_rounds}")


class PublishedErrors(NamedTuple):
    """The test errors on one data set, in percent."""

    one_tree: str
    bagged_trees: str
    boosted_trees: str
    boosted_stumps: str


SATIMAGE_ERRORS = PublishedErrors(one_tree="14.8", bagged_trees="10.6", boosted_trees="8.9", boosted_stumps="12.0")
LETTER_ERRORS = PublishedErrors(one_tree="13.8", bagged_trees="6.8", boosted_trees="3.3", boosted_stumps="15.0")


def error(model: Any, rows: Rows) -> float:
    return 1 - model.score(*rows)


def course(setting: Setting) -> Iterator[Result]:
    train_file, test_file = FILES["course"]
    train = _read_course_rows(setting.data / train_file)
    test = _read_course_rows(setting.data / test_file)

    model = tb.AdaBoostClassifier(n_estimators=setting.rounds(300)).fit(*train)
    yield from _course_adaboost(setting, model, train, test)
    _save(_figure("Course: discrete AdaBoost of stumps", model, train, test, [5, 50, 300]), setting.out / "course.png")

    tree = tb.DecisionTreeClassifier().fit(*train)
    yield exact(COURSE, "full Gini tree: splits", "10", tree.get_n_leaves() - 1)
    yield exact(COURSE, "full Gini tree: training error", "0", error(tree, train))
    yield exact(COURSE, "full Gini tree: test error", "0.126", error(tree, test))

    yield from _course_bagging(setting, train, test)


def _read_course_rows(path: Path) -> Rows:
    table = np.loadtxt(path)
    return Rows(table[:, :2], table[:, 2])


def _course_adaboost(setting: Setting, model: tb.AdaBoostClassifier, train: Rows, test: Rows) -> Iterator[Result]:
    first = model.estimators_[0]
    yield exact(COURSE, "first stump: sign", "1", first.sign_)
    yield exact(COURSE, "first stump: feature", "0", first.feature_)
    yield exact(COURSE, "first stump: threshold", "0.644854", first.threshold_)
    yield exact(COURSE, "first stump: alpha", "0.576339755", model.estimator_weights_[0])
    yield exact(COURSE, "first stump: training error", "0.24", error(first, train))
    yield exact(COURSE, "first stump: test error", "0.29", error(first, test))
    yield exact(COURSE, "U after round 1", "0.8541662602", model.loss_curve_[0])
    yield from setting.needing_rounds(
        300,
        exact(COURSE, "U after round 300", "0.0054014866", model.loss_curve_[-1]),
        exact(COURSE, "smallest e in 300 rounds", "0.1787280702", model.estimator_errors_.min()),
        exact(COURSE, "300 rounds: training error", "0", error(model, train)),
        exact(COURSE, "300 rounds: test error", "0.132", error(model, test)),
        exact(COURSE, "300 rounds: smallest margin", "0.0598246684", analysis.margins(model, *train).min()),
    )


def _course_bagging(setting: Setting, train: Rows, test: Rows) -> Iterator[Result]:
    for name, member, published_mean, published_deviation in (
        ("trees", tb.DecisionTreeClassifier(), "0.0756", "0.003"),
        ("Gini stumps", tb.DecisionStumpClassifier("gini"), "0.1505", "0.008"),
    ):
        errors = np.empty(COURSE_SEEDS)
        for seed in range(COURSE_SEEDS):
            bagging = tb.BaggingClassifier(member, setting.rounds(300), voting="hard", random_state=seed)
            errors[seed] = error(bagging.fit(*train), test)

        tolerance = float(published_deviation)
        yield from setting.needing_rounds(
            300,
            near(COURSE, f"300 bagged {name}: test error", published_mean, errors.mean(), tolerance),
            near(COURSE, "its standard deviation", published_deviation, errors.std(ddof=1), tolerance / 2),
        )


def spheres(setting: Setting) -> Iterator[Result]:
    splits = [_nested_spheres(seed) for seed in range(SPHERE_SEEDS)]

    def mean_error(model: Any) -> float:
        return float(np.mean([error(model.fit(*train), test) for train, test in splits]))

    yield percent(HASTIE, "stump", "45.8", mean_error(tb.DecisionStumpClassifier()), SPHERE_TEST_ROWS)
    yield percent(HASTIE, "large tree", "24.7", mean_error(tb.DecisionTreeClassifier()), SPHERE_TEST_ROWS)

    real = tb.AdaBoostClassifier(n_estimators=setting.rounds(400), algorithm="real")
    discrete = tb.AdaBoostClassifier(n_estimators=setting.rounds(400), algorithm="discrete")
    real_error = mean_error(real)
    discrete_error = mean_error(discrete)
    yield from setting.needing_rounds(
        400,
        percent(HASTIE, "400 boosted stumps, `real`", "5.8", real_error, SPHERE_TEST_ROWS),
        percent(HASTIE, "400 boosted stumps, `discrete`", "5.8", discrete_error, SPHERE_TEST_ROWS),
        percent(RERUN, "400 boosted stumps, `real`", "5.0 to 5.5", real_error, SPHERE_TEST_ROWS),
        percent(RERUN, "400 boosted stumps, `discrete`", "11 to 13", discrete_error, SPHERE_TEST_ROWS),
    )

    train, test = splits[-1]  # which `real` was last fitted on
    _save(_figure("Spheres: real AdaBoost of stumps", real, train, test, [10, 100, 400]), setting.out / "spheres.png")


def _nested_spheres(seed: int) -> tuple[Rows, Rows]:
    n_train = SPHERE_TRAIN_ROWS
    X, y = make_hastie_10_2(n_train + SPHERE_TEST_ROWS, random_state=seed)
    return Rows(X[:n_train], y[:n_train]), Rows(X[n_train:], y[n_train:])


def satimage(setting: Setting) -> Iterator[Result]:
    train, test = read_split(setting.data, "satimage")
    model = _boosted_trees(setting.rounds(100)).fit(*train)
    yield from _trees_and_stumps(setting, train, test, error(model, test), SATIMAGE_ERRORS)
    _save(_figure("Satimage: boosted trees", model, train, test, [5, 20, 100]), setting.out / "satimage.png")


def letter(setting: Setting) -> Iterator[Result]:
    train, test = read_split(setting.data, "letter")
    model = _boosted_trees(setting.rounds(1000)).fit(*train)
    curves = analysis.error_curves(model, *train, eval_set=test)
    curves = curves.reindex(range(1, 1001)).ffill()  # a shorter fit keeps its last errors
    test_errors = curves["validation"]

    yield from _trees_and_stumps(setting, train, test, test_errors[100], LETTER_ERRORS)
    for source, n_rounds, published in (
        ("scikit-learn", 100, "2.8"),
        (SCHAPIRE_1997, 5, "8.4"),
        (SCHAPIRE_1997, 1000, "3.1"),
    ):
        result = percent(source, f"{n_rounds:,} boosted trees", published, test_errors[n_rounds], len(test.y))
        yield from setting.needing_rounds(n_rounds, result)

    max_training_error = curves["training"].loc[5:].max()
    result = exact(SCHAPIRE_1997, "maximum training error from round 5", "0", 100 * max_training_error)
    yield from setting.needing_rounds(1000, result)

    for n_rounds, published in ((5, "7.7"), (100, "0")):
        fraction = np.mean(analysis.margins(model, *train, n_estimators=n_rounds) < 0.5)
        result = percent(SCHAPIRE_1997, f"margins under 0.5 at round {n_rounds}", published, fraction, len(train.y))
        yield from setting.needing_rounds(n_rounds, result)
    _save(_figure("Letter: boosted trees", model, train, test, [5, 100, 1000]), setting.out / "letter.png")


def _tree() -> tb.DecisionTreeClassifier:
    """Return our nearest tree to C4.5, which the papers use. C4.5 also prunes, and splits by the gain ratio."""
    return tb.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)


def _boosted_trees(n_rounds: int) -> tb.AdaBoostClassifier:
    return tb.AdaBoostClassifier(_tree(), n_estimators=n_rounds, random_state=0)


def _trees_and_stumps(
    setting: Setting, train: Rows, test: Rows, boosted_error: float, published: PublishedErrors
) -> Iterator[Result]:
    """Yield the results that satimage and letter share. `boosted_error` is that of 100 boosted trees."""
    n_test = len(test.y)
    tree = _tree().fit(*train)
    yield percent(FREUND_1996, "one tree", published.one_tree, error(tree, test), n_test)

    bagging = tb.BaggingClassifier(_tree(), setting.rounds(100), voting="hard", random_state=0).fit(*train)
    yield from setting.needing_rounds(
        100,
        percent(FREUND_1996, "100 bagged trees", published.bagged_trees, error(bagging, test), n_test),
        percent(FREUND_1996, "100 boosted trees", published.boosted_trees, boosted_error, n_test),
    )

    stumps = tb.AdaBoostClassifier(n_estimators=setting.rounds(200), algorithm="real").fit(*train)
    result = percent(RERUN, "200 boosted stumps, `real`", published.boosted_stumps, error(stumps, test), n_test)
    yield from setting.needing_rounds(200, result)


def _figure(title: str, model: tb.AdaBoostClassifier, train: Rows, test: Rows, margin_rounds: list[int]) -> Figure:
    """Draw the errors by round, beside the margins after each of `margin_rounds`."""
    figure = Figure((9.6, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.suptitle(title)

    curves = analysis.error_curves(model, *train, eval_set=test)
    draw_errors(model, curves, {"training": "training", "validation": "test"}, left)
    left.set_xscale("log")
    max_error = max(0.01, curves["training"].max(), curves["validation"].max())
    left.set_ylim(0, 1.3 * max_error)  # the bound U starts far above the errors

    n_fitted = len(model.estimator_weights_)
    shown_rounds = sorted({min(n_rounds, n_fitted) for n_rounds in margin_rounds})
    plot.margins(model, *train, n_estimators=shown_rounds, ax=right)
    return figure


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=100)


PARTS: dict[str, Callable[[Setting], Iterator[Result]]] = {
    "course": course,
    "spheres": spheres,
    "satimage": satimage,
    "letter": letter,
}
