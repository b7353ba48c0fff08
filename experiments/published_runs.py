"""The experiments behind the published results, each with the figures that it is held against."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import make_hastie_10_2

import torch_boost as tb
from torch_boost import analysis, plot
from torch_boost.io.atomic import replacing
from torch_boost.plot.curves import draw_errors

COURSE = "Lin's course"
BOOK = "Hastie et al."
RERUN = "rerun"
EXPERIMENTS = "Freund, Schapire 1996"
MARGINS = "Schapire et al. 1997"
COURSE_SEEDS = 20
SPHERE_SEEDS = 5
Pair = tuple[Any, Any]


class Result(NamedTuple):
    source: str
    quantity: str
    theirs: str
    ours: float
    decimals: int
    verdict: str


class Setting(NamedTuple):
    data: Path
    out: Path
    most_rounds: int

    def rounds(self, wanted: int) -> int:
        return min(wanted, self.most_rounds)

    def judged(self, n_rounds: int, *results: Result) -> Iterator[Result]:
        """Yield results that need `n_rounds`, without a verdict if they had fewer."""
        for result in results:
            yield result if n_rounds <= self.most_rounds else result._replace(verdict=f"cut to {self.most_rounds}")


def exact(source: str, quantity: str, theirs: str, ours: float) -> Result:
    """Judge a figure that depends on no choice of ours, to every digit that was published."""
    decimals = len(theirs.partition(".")[2])
    same = abs(ours - float(theirs)) <= (0.5 * 10.0**-decimals if decimals else 0)
    shown = decimals or (0 if ours == round(ours) else 2)
    return Result(source, quantity, theirs, ours, shown, "same" if same else "**miss**")


def near(source: str, quantity: str, theirs: str, ours: float, slack: float, decimals: int = 4) -> Result:
    """Judge a figure, of which less is better, against one value or a range such as "11 to 13"."""
    ends = [float(end) for end in theirs.split(" to ")]
    verdict = "**miss**" if not ours <= ends[-1] + slack else "lower" if ours < ends[0] - slack else "close"
    return Result(source, quantity, theirs, ours, decimals, verdict)


def percent(source: str, quantity: str, theirs: str, share: float, n_rows: int) -> Result:
    """Judge a share of `n_rows` rows, allowing two standard errors of theirs."""
    published = float(theirs.split(" to ")[-1]) / 100
    return near(source, quantity, theirs, 100 * share, 200 * np.sqrt(published * (1 - published) / n_rows), 2)


def error(model: Any, rows: Pair) -> float:
    return 1 - model.score(*rows)


def course(setting: Setting) -> Iterator[Result]:
    train, test = (
        (table[:, :2], table[:, 2]) for table in (np.loadtxt(setting.data / name) for name in FILES["course"])
    )
    model = tb.AdaBoostClassifier(n_estimators=setting.rounds(300)).fit(*train)
    first = model.estimators_[0]
    yield exact(COURSE, "first stump: sign", "1", first.sign_)
    yield exact(COURSE, "first stump: feature", "0", first.feature_)
    yield exact(COURSE, "first stump: threshold", "0.644854", first.threshold_)
    yield exact(COURSE, "first stump: alpha", "0.576339755", model.estimator_weights_[0])
    yield exact(COURSE, "first stump: training error", "0.24", error(first, train))
    yield exact(COURSE, "first stump: test error", "0.29", error(first, test))
    yield exact(COURSE, "U after round 1", "0.8541662602", model.loss_curve_[0])
    yield from setting.judged(
        300,
        exact(COURSE, "U after round 300", "0.0054014866", model.loss_curve_[-1]),
        exact(COURSE, "smallest e in 300 rounds", "0.1787280702", model.estimator_errors_.min()),
        exact(COURSE, "300 rounds: training error", "0", error(model, train)),
        exact(COURSE, "300 rounds: test error", "0.132", error(model, test)),
        exact(COURSE, "300 rounds: smallest margin", "0.0598246684", analysis.margins(model, *train).min()),
    )
    _draw(setting, "course", "discrete AdaBoost of stumps", model, train, test, [5, 50, 300])
    tree = tb.DecisionTreeClassifier().fit(*train)
    yield exact(COURSE, "full Gini tree: splits", "10", tree.get_n_leaves() - 1)
    yield exact(COURSE, "full Gini tree: training error", "0", error(tree, train))
    yield exact(COURSE, "full Gini tree: test error", "0.126", error(tree, test))
    for name, member, mean, deviation in (
        ("trees", tb.DecisionTreeClassifier(), "0.0756", "0.003"),
        ("Gini stumps", tb.DecisionStumpClassifier("gini"), "0.1505", "0.008"),
    ):
        bagging = tb.BaggingClassifier(member, setting.rounds(300), voting="hard")
        errors = [error(bagging.set_params(random_state=seed).fit(*train), test) for seed in range(COURSE_SEEDS)]
        yield from setting.judged(
            300,
            near(COURSE, f"300 bagged {name}: test error", mean, float(np.mean(errors)), float(deviation)),
            near(COURSE, "its standard deviation", deviation, float(np.std(errors, ddof=1)), float(deviation) / 2),
        )


def satimage(setting: Setting) -> Iterator[Result]:
    train, test = _read(setting, "satimage")
    model = _boosted_trees(setting, 100).fit(*train)
    yield from _trees_and_stumps(setting, train, test, error(model, test), ("14.8", "10.6", "8.9", "12.0"))
    _draw(setting, "satimage", "boosted trees", model, train, test, [5, 20, 100])


def letter(setting: Setting) -> Iterator[Result]:
    train, test = _read(setting, "letter")
    model = _boosted_trees(setting, 1000).fit(*train)
    n_train = len(train[1])
    n_test = len(test[1])
    curves = analysis.error_curves(model, *train, eval_set=test).reindex(range(1, 1001)).ffill()
    tested = curves["validation"]
    trained = curves["training"]
    yield from _trees_and_stumps(setting, train, test, tested[100], ("13.8", "6.8", "3.3", "15.0"))
    yield from setting.judged(100, percent("scikit-learn", "100 boosted trees", "2.8", tested[100], n_test))
    for n_rounds, theirs in ((5, "8.4"), (1000, "3.1")):
        yield from setting.judged(
            n_rounds, percent(MARGINS, f"{n_rounds:,} boosted trees", theirs, tested[n_rounds], n_test)
        )
    yield from setting.judged(
        1000, exact(MARGINS, "most training error from round 5", "0", 100 * trained.loc[5:].max())
    )
    for n_rounds, theirs in ((5, "7.7"), (100, "0")):
        share = np.mean(analysis.margins(model, *train, n_estimators=n_rounds) < 0.5)
        yield from setting.judged(
            n_rounds, percent(MARGINS, f"margins under 0.5 at round {n_rounds}", theirs, share, n_train)
        )
    _draw(setting, "letter", "boosted trees", model, train, test, [5, 100, 1000])


def spheres(setting: Setting) -> Iterator[Result]:
    tables = [make_hastie_10_2(12_000, random_state=seed) for seed in range(SPHERE_SEEDS)]
    splits = [((X[:2000], y[:2000]), (X[2000:], y[2000:])) for X, y in tables]

    def errors(model: Any) -> np.ndarray:
        return np.array([error(model.fit(*train), test) for train, test in splits])

    yield percent(BOOK, "stump", "45.8", errors(tb.DecisionStumpClassifier()).mean(), 10_000)
    yield percent(BOOK, "large tree", "24.7", errors(tb.DecisionTreeClassifier()).mean(), 10_000)
    real, discrete = (
        tb.AdaBoostClassifier(n_estimators=setting.rounds(400), algorithm=a) for a in ("real", "discrete")
    )
    by_real = errors(real).mean()
    by_discrete = errors(discrete).mean()
    yield from setting.judged(
        400,
        percent(BOOK, "400 boosted stumps, `real`", "5.8", by_real, 10_000),
        percent(BOOK, "400 boosted stumps, `discrete`", "5.8", by_discrete, 10_000),
        percent(RERUN, "400 boosted stumps, `real`", "5.0 to 5.5", by_real, 10_000),
        percent(RERUN, "400 boosted stumps, `discrete`", "11 to 13", by_discrete, 10_000),
    )
    _draw(setting, "spheres", "real AdaBoost of stumps", real, *splits[-1], [10, 100, 400])


def _read(setting: Setting, part: str) -> list[Pair]:
    tables = (pd.read_csv(setting.data / name) for name in FILES[part])
    return [(table.iloc[:, :-1], table.iloc[:, -1]) for table in tables]


def _tree() -> tb.DecisionTreeClassifier:
    """The nearest that we have to C4.5, which the papers use: it also prunes, and splits by the gain ratio."""
    return tb.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)


def _boosted_trees(setting: Setting, n_rounds: int) -> tb.AdaBoostClassifier:
    return tb.AdaBoostClassifier(_tree(), n_estimators=setting.rounds(n_rounds), random_state=0)


def _trees_and_stumps(
    setting: Setting, train: Pair, test: Pair, boosted: float, theirs: tuple[str, str, str, str]
) -> Iterator[Result]:
    bagging = tb.BaggingClassifier(_tree(), setting.rounds(100), voting="hard", random_state=0)
    n_test = len(test[1])
    stumps = tb.AdaBoostClassifier(n_estimators=setting.rounds(200), algorithm="real")
    yield percent(EXPERIMENTS, "one tree", theirs[0], error(_tree().fit(*train), test), n_test)
    yield from setting.judged(
        100,
        percent(EXPERIMENTS, "100 bagged trees", theirs[1], error(bagging.fit(*train), test), n_test),
        percent(EXPERIMENTS, "100 boosted trees", theirs[2], boosted, n_test),
    )
    yield from setting.judged(
        200, percent(RERUN, "200 boosted stumps, `real`", theirs[3], error(stumps.fit(*train), test), n_test)
    )


def _draw(setting: Setting, part: str, what: str, model: Any, train: Pair, test: Pair, stages: list[int]) -> None:
    figure = Figure((9.6, 3.4), layout="constrained")
    n_rounds = len(model.estimator_weights_)
    left, right = figure.subplots(1, 2)
    figure.suptitle(f"{part.capitalize()}: {what}")
    table = analysis.error_curves(model, *train, eval_set=test)
    draw_errors(model, table, {"training": "training", "validation": "test"}, left)
    left.set_xscale("log")
    left.set_ylim(0, 1.3 * max(0.01, table["training"].max(), table["validation"].max()))  # U starts far above them
    plot.margins(model, *train, n_estimators=sorted({min(stage, n_rounds) for stage in stages}), ax=right)
    with replacing(setting.out / f"{part}.png") as scratch:
        figure.savefig(scratch, dpi=100)


PARTS: dict[str, Callable[[Setting], Iterator[Result]]] = {
    part.__name__: part for part in (course, spheres, satimage, letter)
}
FILES = {
    "course": ["course/train.dat", "course/test.dat"],
    "spheres": [],
    **{name: [f"{name}_train.csv.gz", f"{name}_test.csv.gz"] for name in ("satimage", "letter")},
}
