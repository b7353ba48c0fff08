import sys

import pytest
import yaml
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import KFold
from torch import nn

from tests.cli.named_classes import PlainClassifier
from torch_boost.cli.model.build import build_estimator

TRIPWIRE = "tests.cli.named_classes.Tripwire"
PLAIN = "tests.cli.named_classes.PlainClassifier"


def described(class_path, *positional, **keywords):
    return {"class_path": class_path, "init_args": list(positional) or keywords}


def bagged(member):
    return described("BaggingClassifier", estimator=member)


def pipeline(step):
    return described("sklearn.pipeline.Pipeline", steps=[["only", step]])


def network(layer):
    return described("NetClassifier", module=described("torch.nn.Sequential", layer))


@pytest.mark.parametrize(
    ("description", "where"),
    [
        (TRIPWIRE, "model"),
        (bagged(TRIPWIRE), "model.estimator"),
        (described("BaggingClassifier", described(TRIPWIRE)), "model.0"),
        (bagged(bagged(pipeline(TRIPWIRE))), "model.estimator.estimator.steps.0.1"),
        (bagged(described("sklearn.svm.SVC", C={"a": [described(TRIPWIRE)]})), "model.estimator.C.a.0"),
        (described("VotingClassifier", estimators={"good": PLAIN, "bad": TRIPWIRE}), "model.estimators.bad"),
        (described("StackingClassifier", estimators={"good": PLAIN}, cv=described(TRIPWIRE)), "model.cv"),
        (described("AdaBoostClassifier", class_weight={0: described(TRIPWIRE)}), "model.class_weight.0"),
        (described("GradientBoostingRegressor", loss=described(TRIPWIRE)), "model.loss"),
        (network(described(TRIPWIRE)), "model.module.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unrelated_class_is_refused_at_any_depth_before_anything_is_constructed(description, where, calls):
    with pytest.raises(ValueError, match=f"^{where} .* '{TRIPWIRE}'"):
        build_estimator(description)
    assert calls == []


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (PLAIN, "one of torch_boost's estimators"),
        ("Booster", "one of torch_boost's estimators"),
        (bagged("lightning.Trainer"), "must be an estimator"),
        (bagged("sklearn.model_selection.KFold"), "must be an estimator"),
        (bagged("torch.nn.Identity"), "Wrap a torch module in NetClassifier"),
        (bagged("tests.cli.named_classes.make_callback"), "is not a class"),
        (network(described(PLAIN)), "must be a torch module"),
        (described("StackingClassifier", estimators={}, cv=described(PLAIN)), "must be a scikit-learn splitter"),
        (described("AdaBoostClassifier", n_estimators=described(PLAIN)), "takes plain values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_class_is_refused_where_its_kind_makes_no_sense(description, message, calls):
    with pytest.raises(ValueError, match=message):
        build_estimator(description)
    assert calls == []


@pytest.mark.parametrize("module", ["this", "script.__main__"])
def test_the_standard_library_and_scripts_are_refused_without_an_import(module, tmp_path, monkeypatch):
    (tmp_path / "script").mkdir()
    (tmp_path / "script/__main__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="must be an estimator"):
        build_estimator(bagged(f"{module}.Anything"))
    assert module not in sys.modules


def test_each_kind_of_object_is_constructed_where_it_belongs():
    model = build_estimator(
        yaml.safe_load(f"""
        class_path: StackingClassifier
        init_args:
          cv: {{class_path: sklearn.model_selection.KFold, init_args: [3]}}
          estimators:
            plain: {PLAIN}
            trained: {{class_path: Trained, init_args: [{{class_path: torch.nn.Identity}}]}}
            process:
              class_path: sklearn.gaussian_process.GaussianProcessClassifier
              init_args: {{kernel: {{class_path: sklearn.gaussian_process.kernels.RBF}}}}
        """)
    )
    members = dict(model.estimators)
    objects = [model.cv, members["plain"], members["trained"].module, members["process"].kernel]
    assert list(map(type, objects)) == [KFold, PlainClassifier, nn.Identity, RBF]


def test_a_column_may_be_called_class_path():
    model = build_estimator(described("GradientBoostingRegressor", monotonic_cst={"class_path": 1}))
    assert model.monotonic_cst == {"class_path": 1}
