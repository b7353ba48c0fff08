"""Fixed weights for members, from their predictions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn import metrics
from torch.utils._python_dispatch import TorchDispatchMode

import torch_boost as tb
from torch_boost.ensembles.weights import CELLS_AT_ONCE, GREEDY_STEPS, METHODS


def problem(seed, n_members, n_rows, n_classes=0):
    """Return the members' predictions, `y`, and the target that least squares aims at: `y`, or it one-hot."""
    rng = np.random.default_rng(seed)
    if not n_classes:
        y = rng.standard_normal(n_rows)
        skill = rng.standard_normal((n_members, 1)) + 0.5
        return skill * y + rng.standard_normal((n_members, n_rows)), y, y
    y = np.append(np.arange(n_classes), rng.integers(0, n_classes, n_rows))[:n_rows]
    target = np.eye(n_classes)[y]
    logits = rng.random((n_members, 1, 1)) * 2 * target + rng.standard_normal((n_members, n_rows, n_classes))
    return torch.tensor(logits).softmax(2).numpy(), y, target


@given(st.integers(0, 2**32), st.integers(1, 7), st.sampled_from([1, 3, 40, 700]), st.sampled_from([0, 2, 4]))
def test_linear_weights_reach_scipys_optimum_on_the_full_problem(seed, n_members, n_rows, n_classes):
    predictions, y, target = problem(seed, n_members, n_rows, n_classes)
    weights = np.random.default_rng(seed).integers(0, 4, n_rows)
    weights[0] += 1  # so that some row has weight
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(CELLS_AT_ONCE, "cpu", 1)
        actual = tb.blend_weights(predictions, y, sample_weight=weights)
    A = predictions.repeat(weights, 1).reshape(n_members, -1).T
    b = target.repeat(weights, 0).ravel()
    expected, residual = nnls(A, b)
    assert (actual >= 0).all()
    assert np.linalg.norm(A @ actual - b) == pytest.approx(residual, abs=1e-10)
    if n_rows >= 40:
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_nearly_collinear_members_keep_their_digits():
    rng = np.random.default_rng(0)
    predictions = 1e8 + rng.standard_normal((3, 5000))
    actual = tb.blend_weights(predictions, [0.2, 0.3, 0.5] @ predictions)
    np.testing.assert_allclose(actual, [0.2, 0.3, 0.5], atol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("method", ["linear", "greedy", "select"])
def test_the_unit_of_the_target_changes_nothing(method, scale):
    predictions, y, _ = problem(0, 4, 50)
    expected = tb.blend_weights(predictions, y, method)
    np.testing.assert_allclose(tb.blend_weights(predictions * scale, y * scale, method), expected, atol=1e-12)


def plain_greedy(predictions, score, n_steps):
    bag = []
    seen = []
    for _ in range(n_steps):
        bag.append(max(range(len(predictions)), key=lambda member: score(predictions[[*bag, member]].mean(0))))
        seen.append(list(bag))
    best = max(seen, key=lambda members: score(predictions[members].mean(0)))
    return np.bincount(best, minlength=len(predictions)) / len(best)


@pytest.mark.parametrize(("method", "n_steps"), [("select", 1), ("greedy", GREEDY_STEPS)])
@pytest.mark.parametrize(
    ("n_classes", "scoring", "score"),
    [
        (0, None, lambda y, mean: -np.square(y - mean).mean()),
        (0, "neg_mean_absolute_error", lambda y, mean: -np.abs(y - mean).mean()),
        (3, None, lambda y, mean: ((mean.argmax(1) == y).mean(), -np.square(np.eye(3)[y] - mean).sum())),
        (3, "neg_log_loss", lambda y, mean: np.log(mean[np.arange(len(y)), y]).mean()),
    ],
)
def test_selection_equals_a_plain_loop(method, n_steps, n_classes, scoring, score):
    predictions, y, _ = problem(1, 4, 120, n_classes)
    expected = plain_greedy(predictions, lambda mean: score(y, mean), n_steps)
    np.testing.assert_allclose(tb.blend_weights(predictions, y, method, scoring=scoring), expected, atol=1e-12)


def test_a_scorer_sees_the_users_labels_and_weights():
    predictions = np.array([[[0.9, 0.1]] * 4, [[0.1, 0.9]] * 4])
    y = ["no", "no", "no", "yes"]
    scorer = metrics.make_scorer(metrics.recall_score, pos_label="yes")
    assert tb.blend_weights(predictions, y, "select").tolist() == [1, 0]
    assert tb.blend_weights(predictions, y, "select", scoring=scorer).tolist() == [0, 1]
    assert tb.blend_weights(predictions, y, "select", scoring="accuracy", sample_weight=[1, 1, 1, 5]).tolist() == [0, 1]


@pytest.mark.parametrize("method", METHODS)
def test_identical_and_constant_members_get_finite_weights(method):
    y = np.arange(6.0)
    for predictions in (np.stack([y, y, y]), np.ones((3, 6)), np.zeros((3, 6))):
        for target in (y, 0 * y):
            assert np.isfinite(tb.blend_weights(predictions, target, method)).all()
    assert tb.blend_weights(np.stack([y, y, y]), y, method).sum() == pytest.approx(1)


def test_classifiers_that_are_always_wrong_get_equal_weights():
    assert tb.blend_weights(np.array([[[0, 1], [1, 0]]] * 2), [0, 1]).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_tensors_give_a_tensor_on_their_device_and_are_not_changed(device, dtype):
    predictions, y, _ = problem(2, 3, 200, 3)
    tensor = torch.tensor(predictions, dtype=dtype, device=device, requires_grad=True)
    before = tensor.clone()
    expected = tb.blend_weights(tensor.double().numpy(force=True), y)
    for form in (tensor, list(tensor)):
        actual = tb.blend_weights(form, torch.tensor(y, device=device), sample_weight=2.0)
        assert actual.device == tensor.device
        np.testing.assert_allclose(actual.cpu(), expected, atol=1e-6)
    assert torch.equal(tensor, before)


@pytest.mark.parametrize("method", METHODS)
def test_no_second_copy_of_the_predictions_is_made(method):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            if not function.is_view:
                parts = result if isinstance(result, tuple | list) else [result]
                sizes.extend(part.nbytes for part in parts if torch.is_tensor(part))
            return result

    predictions = torch.randn(40, 200_000)
    with Watch():
        tb.blend_weights(predictions, predictions[0], method)
    assert max(sizes) < predictions.nbytes / 10


@pytest.mark.parametrize("scoring", [None, "neg_brier_score"])
@pytest.mark.parametrize("method", METHODS)
def test_rows_of_weight_zero_may_hold_nan(method, scoring):
    predictions, y, _ = problem(3, 3, 60, 2)
    has_weight = np.arange(60) % 3 > 0
    spoiled = np.where(has_weight[:, None], predictions, np.nan)
    expected = tb.blend_weights(predictions[:, has_weight], y[has_weight], method, scoring=scoring)
    actual = tb.blend_weights(spoiled, y, method, sample_weight=has_weight, scoring=scoring)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": [[1, 2], [1, np.nan]]}, "Member 1 predicts NaN or infinity in row 1"),
        ({"predictions": [[1, 2], [1]]}, "shapes"),
        ({"predictions": np.ones(2)}, r"\[members, rows\]"),
        ({"predictions": np.ones((0, 2))}, "0 members"),
        ({"predictions": [["a", "b"]]}, "values or probabilities"),
        ({"predictions": np.ones((2, 2, 3)), "y": [1, 7]}, "3 classes, but y has 2"),
        ({"y": [1, 2, 3]}, "2 rows and 3 labels"),
        ({"method": "conditional"}, "reads the features"),
        ({"method": "select", "scoring": "roc_auc"}, "no class axis"),
        ({"predictions": np.ones((2, 2, 2)), "classes": [1, 0]}, "ascending order"),
        ({"predictions": np.ones((2, 2, 2)), "classes": [1, 2]}, "label in row 0"),
        ({"method": "mean"}, "method must be one of"),
        ({"scoring": "acuracy"}, "scoring must be"),
        ({"sample_weight": [1, -1]}, "negative"),
    ],
)
def test_bad_input_is_named(arguments, message):
    defaults = {"predictions": np.ones((2, 2)), "y": [0, 1]}
    with pytest.raises(ValueError, match=message):
        tb.blend_weights(**(defaults | arguments))


def test_rows_that_lack_a_class():
    predictions, y, _ = problem(4, 3, 90, 3)
    predictions = predictions[:, y < 2]
    y = y[y < 2]
    expected = plain_greedy(predictions, lambda mean: np.log(mean[np.arange(len(y)), y]).mean(), GREEDY_STEPS)
    actual = tb.blend_weights(predictions, y + 1, "greedy", scoring="neg_log_loss", classes=[1, 2, 3])
    np.testing.assert_allclose(actual, expected)
    with pytest.warns(UserWarning, match="If its labels start at 1"):
        tb.blend_weights(predictions, y + 1)
    with pytest.raises(ValueError, match="none of them has the class 2"):
        tb.blend_weights(predictions, y, "select", scoring="roc_auc_ovr")
