"""The built-in losses' derivatives: the CPU kernels against plain torch, and that against autograd."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from torch_boost.ensembles.losses import LogLoss, Quantile, SquaredError, Tweedie
from torch_boost.ensembles.objective import MIN_HESSIAN
from torch_boost.kernels.cpu.boosting.scores import CHUNK_ROWS, RoundPass, Scores

N_ROWS = CHUNK_ROWS + 333


def by_torch(loss, raw, y):
    """Return one member's losses, gradients and Hessians."""
    derivatives = loss.derivatives(torch.tensor(raw[None]), torch.tensor(y[None]))
    return [part[0].numpy() for part in derivatives]


def check_kernel(loss, raw, weights, expected, **fields):
    """Compare the kernel with the `expected` losses, gradients and Hessians. `weights` may be None."""
    written = np.empty((*raw.shape, 2))
    member = Scores(
        raw=raw,
        derivatives=written.reshape(len(raw), -1),
        weights=np.empty(0) if weights is None else weights,
        min_hessian=MIN_HESSIAN,
        **fields,
    )
    (total,) = RoundPass([member], loss.kernel(len(raw)), n_threads=2).advance(np.empty(0))

    losses, gradients, hessians = expected
    if weights is None:
        weights = np.ones(N_ROWS)
    assert total == pytest.approx(losses.mean(0) @ weights, rel=1e-12)
    np.testing.assert_allclose(written[..., 0], gradients * weights, rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(written[..., 1], hessians.clip(min=MIN_HESSIAN) * weights, rtol=1e-12, atol=1e-15)


def log_loss_by_autograd(raw, y):
    scores = torch.tensor(raw, requires_grad=True)
    is_multiclass = len(raw) > 1
    logits = scores if is_multiclass else torch.cat([0 * scores, scores])
    losses = cross_entropy(logits.T, torch.tensor(y).long(), reduction="none")
    (gradients,) = torch.autograd.grad(losses.sum(), scores, create_graph=True)

    hessians = torch.empty_like(scores)
    for output, output_gradients in enumerate(gradients):
        (second,) = torch.autograd.grad(output_gradients.sum(), scores, retain_graph=True)
        hessians[output] = second[output]
    if is_multiclass:
        hessians *= 2  # which bounds the whole matrix
    return losses.detach()[None], gradients.detach(), hessians


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3, 11])
def test_the_log_loss_has_the_derivatives_of_autograd(n_classes, weighted):
    rng = np.random.default_rng(0)
    loss = LogLoss()
    raw = rng.normal(size=(loss.n_outputs(n_classes, 1), N_ROWS)) * rng.choice([0, 1e-9, 1, 30, 800], N_ROWS)
    y = rng.integers(0, n_classes, N_ROWS).astype(np.int16)
    weights = rng.random(N_ROWS) if weighted else None

    derivatives = by_torch(loss, raw, y[None])
    for actual, expected in zip(derivatives, log_loss_by_autograd(raw, y), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)
    check_kernel(loss, raw, weights, derivatives, labels=y)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "loss",
    [SquaredError(), Tweedie(1.0), Quantile((0.9,)), Quantile((0.5,), 2.0)],
    ids=["squared_error", "poisson", "quantile", "absolute_error"],
)
def test_the_regression_kernels_give_the_derivatives_of_torch(loss, n_outputs, weighted):
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(n_outputs, N_ROWS)) * rng.choice([0, 1e-9, 1, 5], N_ROWS)
    y = rng.choice([0, 1e-300, 0.5, 1, 7, 254.5, 255, 256, 1e6], raw.shape)
    weights = rng.random(N_ROWS) if weighted else None

    losses, gradients, hessians = by_torch(loss, raw, y)
    settings = {}
    if loss.refits_leaves:
        hessians = np.ones_like(raw)
        settings = {"levels": np.resize(loss.levels, n_outputs), "scale": loss.scale}
    check_kernel(loss, raw, weights, (losses, gradients, hessians), targets=y, **settings)
