"""The cases that hold release 2, and the script that wrote `tests/fixtures/release-2` from them.

It ran once, on the package of commit 2186c54, as `python -m tests.compat.release_2`. The files are never written again
and the cases never change: a later release gets a folder and a script of its own. Only public names are used here.
"""

import contextlib
import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.datasets import load_wine
from torch import nn

import torch_boost as tb
from tests.compat import recording
from tests.compat.recording import NETS, Release, as_labels, as_plain, command, record
from tests.compat.user_classes import BoostingSubclass, asymmetric_loss, negative_worst_residual

CITIES = np.array(["Oslo", "Lima", "Pune", "Kyiv", "Suva", "Baku", "Apia", "Riga"])


def table(kind, seed, n_rows):
    """Return X and regression targets. A "mixed" X also has durations, eight categories and an empty column."""
    rng = np.random.RandomState(100 + seed)
    if kind == "sparse":
        X = rng.standard_normal((n_rows, 6)) * (rng.rand(n_rows, 6) < 0.4)
        return sparse.csr_matrix(X), X[:, :4].sum(1) + 0.3 * rng.standard_normal(n_rows)
    X, y = recording.table(kind, 0, seed, n_rows)
    if kind == "numbers":
        return X, y
    hours = rng.randint(0, 72, n_rows)
    city = rng.permutation(n_rows) % len(CITIES)
    X["wait"] = hours.astype("timedelta64[h]").astype("timedelta64[us]")
    X["city"] = CITIES[city]
    X["blank"] = np.nan
    X.loc[5::13, "wait"] = pd.NaT
    return X, y + hours / 30 + 0.7 * (city % 3)


TARGETS = {
    "values": lambda y: y,
    "counts": lambda y: np.floor(np.exp(y / 2 - 1)),
    "amounts": lambda y: np.exp(y / 2),
    "several": lambda y: np.column_stack([y, 10 * np.cos(y)]),
}


@dataclass(frozen=True)
class Case(recording.Case):
    target: str = "values"
    has_offset: bool = False
    eval_seeds: tuple[int, ...] = ()  # one for each validation set
    set_after_fit: dict[str, Any] = field(default_factory=dict)

    def rows(self, seed=0, n_rows=80):
        X, y = table(self.kind, seed, n_rows)
        if self.n_classes:
            return X, pd.Series(as_labels(y, self.n_classes), name="label")
        return X, TARGETS[self.target](y)

    def offset(self, n_rows=80):
        return np.linspace(-0.5, 0.5, n_rows)

    def table_data(self):
        validation = self.rows(self.eval_seeds[-1]) if self.eval_seeds else None
        return tb.lightning.TableData(self.rows(), validation=validation)

    def fit_arguments(self, estimator, seed):
        given = {}
        if self.has_offset:
            given["offset"] = self.offset()
        if self.eval_seeds:
            given["eval_set"] = [self.rows(each) for each in self.eval_seeds]
        return given

    def fitted(self, seed=0):
        return super().fitted(seed).set_params(**self.set_after_fit)

    def record(self, model):
        """Add what shows the rest of the stored state: the loss's link, the order of the leaves, and their covers."""
        X = self.new_rows()
        found = {}
        if hasattr(model, "raw_predict"):
            found["raw_predict"] = model.raw_predict(X)
            zero_offset = {"offset": 0} if self.has_offset else {}
            found["score"] = model.score(*self.rows(9, 16), **zero_offset)
        if self.has_offset:
            found["predict with offset"] = model.predict(X, offset=self.offset(16))
        if hasattr(model, "apply"):
            found["apply"] = model.apply(X)
        with contextlib.suppress(tb.analysis.NotApplicableError):
            found["shap_values"] = tb.analysis.shap_values(model, X[:4])
        return record(model, X) | as_plain(found)


def plain(estimator, n_classes=3, kind="mixed", **more):
    return Case(lambda X, y: clone(estimator), kind, 0 if is_regressor(estimator) else n_classes, **more)


SMALL_TABLE = {
    "n_estimators": 3,
    "learning_rate": 0.5,
    "max_depth": 2,
    "min_samples_leaf": 5,
    "min_samples_category": 3,
    "category_smoothing": 1.0,
}


def classifier(**arguments):
    return tb.GradientBoostingClassifier(**SMALL_TABLE | arguments)


def regressor(**arguments):
    return tb.GradientBoostingRegressor(**SMALL_TABLE | arguments)


def begun_without_a_city(X, y):
    """Return a model to which a warm start appends a category that is not the last in sorted order."""
    kept = X["city"] != "Baku"
    begun = regressor(n_estimators=2, random_state=0).fit(X[kept], y[kept])
    return begun.set_params(n_estimators=5, warm_start=True)


STUMP = tb.DecisionStumpClassifier()
SMALL = tb.DecisionTreeRegressor(max_depth=2)
CATEGORY_OPTIONS = {"category_smoothing": 2.0, "min_samples_category": 4}
CLASSIFIERS = [("boosted", classifier(n_estimators=2)), ("stump", STUMP)]
REGRESSORS = [("boosted", regressor(n_estimators=2)), ("tree", SMALL)]
GRADIENT_BOOSTING = {
    "binary": plain(classifier(subsample=0.7, max_features=4, class_weight={"x": 2, "y": 1}), 2),
    "multiclass": plain(classifier()),
    "exponential": plain(classifier(loss="exponential"), 2),
    "squared-error": plain(regressor(n_estimators=5, max_depth=4, min_samples_leaf=3)),
    "absolute-error": plain(regressor(loss="absolute_error", max_depth=None, max_leaf_nodes=5)),
    "huber": plain(regressor(loss="huber", huber_delta=0.8), kind="numbers"),
    "quantile": plain(regressor(loss="quantile", quantile=0.8), kind="numbers"),
    "quantiles": plain(regressor(loss="quantile", quantile=[0.9, 0.1, 0.5]), kind="numbers"),
    "poisson": plain(regressor(loss="poisson"), target="counts", has_offset=True),
    "gamma": plain(regressor(loss="gamma"), kind="numbers", target="amounts"),
    "tweedie": plain(regressor(loss="tweedie", tweedie_power=1.3), kind="numbers", target="counts"),
    "several-targets": plain(regressor(), target="several"),
    "torch-loss": plain(regressor(loss=asymmetric_loss, scoring=negative_worst_residual), eval_seeds=(3,)),
    "torch-module-loss": plain(classifier(loss=nn.BCEWithLogitsLoss(reduction="none")), 2, "numbers"),
    "constraints": plain(
        regressor(
            monotonic_cst={"size": 1, "wait": 1},
            interaction_cst=[["size", "kind"], ["wait", "city"]],
            l1_regularization=0.1,
            l2_regularization=2.0,
            min_child_weight=1.0,
            min_gain=0.05,
        )
    ),
    "sparse": plain(classifier(), 2, "sparse"),
    "validation-curves": plain(classifier(n_estimators=4, scoring="roc_auc"), 2, eval_seeds=(3, 4)),
    "early-stopping": plain(
        regressor(n_estimators=40, learning_rate=1.0, early_stopping_rounds=2, validation_fraction=0.25, scoring="r2"),
        kind="numbers",
    ),
    "appended-category": Case(begun_without_a_city, n_classes=0),
    "subclass": plain(BoostingSubclass(unit="m"), holds="subclass"),
    "bagged-boosting": plain(tb.BaggingClassifier(classifier(n_estimators=2), 2, memory_budget=1), 2),
    "blend": plain(tb.BlendingRegressor(REGRESSORS, cv=2)),
    "stacking": plain(tb.StackingClassifier(CLASSIFIERS, cv=2, passthrough=True), 2, tolerance=1e-6),
}
OTHER_FAMILIES = {
    "stump": plain(STUMP, 2),
    "tree": plain(tb.DecisionTreeClassifier(max_leaf_nodes=7, **CATEGORY_OPTIONS)),
    "tree-of-targets": plain(tb.DecisionTreeRegressor(max_depth=3), target="several"),
    "forest": plain(tb.RandomForestClassifier(3, max_leaf_nodes=5, memory_budget=1, **CATEGORY_OPTIONS)),
    "forest-of-targets": plain(tb.RandomForestRegressor(3, max_depth=2, oob_score=True), target="several"),
    "boosted-stumps": plain(tb.AdaBoostClassifier(n_estimators=4, scoring="neg_log_loss"), eval_seeds=(3,)),
    "boosted-values": plain(tb.AdaBoostRegressor(SMALL, n_estimators=3), kind="numbers"),
    "changed-template": plain(tb.BaggingRegressor(SMALL, 2), kind="numbers", set_after_fit={"estimator__max_depth": 3}),
    "voting": plain(tb.VotingClassifier(CLASSIFIERS, voting="soft", weights=[2, 1]), 2, "numbers"),
    "net": plain(tb.NetClassifier(epochs=2), 2, "numbers", tolerance=NETS),
}
CASES = GRADIENT_BOOSTING | OTHER_FAMILIES
# The modules of these are stored like that of another case, so they need no state_dict of their own.
SAME_MODULE = [
    "absolute-error",
    "huber",
    "quantile",
    "gamma",
    "torch-module-loss",
    "constraints",
    "sparse",
    "validation-curves",
    "early-stopping",
    "subclass",
    "changed-template",
]
RELEASE_2 = Release(
    "release-2",
    CASES,
    used=["multiclass"],
    states=[name for name in CASES if name not in SAME_MODULE],
    modules=["binary", "poisson", "quantiles", "tree-of-targets"],
    checkpoints=[
        "binary",
        "multiclass",
        "quantiles",
        "several-targets",
        "torch-loss",
        "validation-curves",
        "bagged-boosting",
        "blend",
        "forest",
    ],
    unfitted="binary",
    in_joblib="squared-error",
    in_lightning="huber",
)
AS_MODULE = [("binary", "proba"), ("multiclass", "logits"), ("multiclass", "predict"), ("poisson", "predict")]
RUN = """
data: {train: wine, validation: 0.25}
model:
  class_path: GradientBoostingClassifier
  init_args: {n_estimators: 4, max_depth: 2, subsample: 0.8, scoring: accuracy}
trainer: {accelerator: cpu, enable_progress_bar: false}
"""
FIT = """
fit train.csv --target claims --task regression --offset exposure --out model.safetensors
--model gradient-boosting --loss poisson --n-estimators 3 --max-depth 3 --min-samples-leaf 3 --min-samples-category 3
--separator ; --decimal , --missing=-9 --date-format %d/%m/%Y --encoding cp1252
"""


def command_record(path):
    """Return the attributes of the model in a file, and what `torch-boost predict` makes of it without any flag."""
    model = tb.load(path)
    printed = command("predict", path, RELEASE_2.folder / "fit/new.csv")
    found = {name: getattr(model, name) for name in ("read_options_", "offset_name_", "target_name_", "date_features_")}
    return as_plain(found | pd.read_csv(io.StringIO(printed)).to_dict("list"))


def run_record(model):
    return record(model, load_wine(as_frame=True).data[::12])


def write_as_modules():
    records = {}
    for name, output in AS_MODULE:
        model = CASES[name].fitted()
        module = model.as_module(output)
        RELEASE_2.dump(module, f"modules/{name}.{output}.pkl")
        torch.save(module.state_dict(), RELEASE_2.folder / f"states/{name}.{output}.pt")
        records[f"{name}.{output}"] = as_plain(module(model.encode(CASES[name].new_rows())))
    return records


def write_untidy_table(path, seed, n_rows):
    """Write a file that is read rightly only with the flags in `FIT`."""
    case = CASES["poisson"]
    X, y = case.rows(seed, n_rows)
    frame = X[["size", "kind", "day"]].assign(exposure=case.offset(n_rows), claims=y)
    layout = {"sep": ";", "decimal": ",", "na_rep": "-9", "date_format": "%d/%m/%Y", "encoding": "cp1252"}
    frame.to_csv(path, index=False, float_format="%.3f", **layout)


def write_command():
    folder = RELEASE_2.folder / "fit"
    folder.mkdir()
    with contextlib.chdir(folder):
        write_untidy_table("train.csv", 0, 80)
        write_untidy_table("new.csv", 9, 16)
        command(*FIT.split())
    RELEASE_2.dump(tb.load(folder / "model.safetensors"), "fit/model.pkl")
    return command_record(folder / "model.safetensors")


def write():
    records = RELEASE_2.write(RUN)
    records["as_module"] = write_as_modules()
    records["fit"] = write_command()
    records["run"] = run_record(RELEASE_2.opened("run/model.safetensors"))
    RELEASE_2.write_records(records)


if __name__ == "__main__":
    write()
