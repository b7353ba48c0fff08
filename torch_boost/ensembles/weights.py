"""Fixed weights for members, from their predictions."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize, nnls
from torch import Tensor

from torch_boost.ensembles.scoring import Scorer
from torch_boost.models.combiners import as_log_probabilities
from torch_boost.models.ensemble import one_hot

METHODS = ("select", "uniform", "linear", "greedy")
GREEDY_STEPS = 50
CELLS_AT_ONCE = {"cpu": 2**18, "cuda": 2**25}  # on the CPU, what fits in a core's cache


def fixed_weights(outputs: Sequence[Tensor], scorer: Scorer, method: str, on_logits: bool = False) -> np.ndarray:
    """Return a weight for each member's `outputs` [rows, classes or 1]. Only least-squares ones need not sum to one."""
    factor = _qr_factor(outputs, scorer)  # which also checks the outputs, so every method needs it
    uniform = np.full(len(outputs), 1 / len(outputs))
    if method == "uniform":
        return uniform

    if method == "linear" and on_logits:
        return _log_loss_weights(outputs, scorer)
    if method == "linear":
        weights, _ = nnls(factor[:, :-1], factor[:, -1], maxiter=100 * len(outputs))
        if scorer.is_regression or weights.any():
            return weights
        return uniform  # all zeros would give no probabilities

    n_steps = 1 if method == "select" else GREEDY_STEPS
    if len(outputs) == 1:
        return uniform
    if on_logits:
        logits = [as_log_probabilities(output) for output in outputs]
        return _greedy_weights(logits, scorer, factor, n_steps, link=lambda mean: mean.softmax(1))
    return _greedy_weights(outputs, scorer, factor, n_steps, link=lambda mean: mean)


def _log_loss_weights(probabilities: Sequence[Tensor], scorer: Scorer) -> np.ndarray:
    """Return the weights, of at least 0 and with a sum of 1, under which the mean of the logits has the least loss."""
    rows = scorer.weights.nonzero()[:, 0]
    logits = torch.stack([as_log_probabilities(output[rows]) for output in probabilities], 2)
    truth = one_hot(scorer.y[rows], logits.shape[1])
    fractions = scorer.weights[rows, None] / scorer.weights.sum()

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = (logits @ logits.new_tensor(weights)).log_softmax(1)
        residuals = fractions * (blended.exp() - truth)
        gradient = residuals.flatten() @ logits.flatten(0, 1)
        return -float((fractions * truth * blended).sum()), gradient.numpy(force=True)

    n_members = len(probabilities)
    weights = minimize(
        loss_and_gradient,
        np.full(n_members, 1 / n_members),
        method="SLSQP",
        jac=True,
        bounds=[(0, 1)] * n_members,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    ).x
    weights[weights < 1e-9] = 0.0  # so that a member that adds nothing is not run
    return weights / weights.sum()


def _qr_factor(outputs: Sequence[Tensor], scorer: Scorer) -> np.ndarray:
    """Return `R`, at most [members + 1, members + 1], such that `|R @ (w, -1)|` is proportional to the error of `w`.

    It is the triangular factor of the weighted `[outputs, target]`, built a few rows at a time. The normal equations
    would be quicker, but square the condition number, and good members are nearly collinear.
    """
    n_rows, n_outputs = outputs[0].shape
    n_columns = len(outputs) + 1
    device = scorer.y.device
    block_height = max(CELLS_AT_ONCE.get(device.type, 2**22) // n_columns, 8 * n_columns)
    rows_at_once = max(1, block_height // n_outputs)

    factor = torch.zeros((0, n_columns), dtype=torch.float64, device=device)
    for first in range(0, n_rows, rows_at_once):
        block = _weighted_block(outputs, scorer, slice(first, first + rows_at_once))
        factor = torch.linalg.qr(torch.cat([factor.T, block], 1).T, mode="r").R

    if not factor.isfinite().all():
        raise _not_finite_error(outputs, scorer.weights > 0)
    return (factor / factor.abs().max()).nan_to_num().numpy(force=True)


def _weighted_block(outputs: Sequence[Tensor], scorer: Scorer, rows: slice) -> Tensor:
    """Return some rows of the least-squares problem, transposed: [members + 1, rows * outputs], in float64."""
    y = scorer.y[rows]
    target = y[:, None] if scorer.is_regression else one_hot(y, outputs[0].shape[1])
    block = torch.stack([*(output[rows] for output in outputs), target])

    sqrt_weights = scorer.weights[rows, None].sqrt()
    block.mul_(sqrt_weights)
    block.masked_fill_(sqrt_weights == 0, 0.0)  # a row without weight may hold NaN
    return block.flatten(1)


def _not_finite_error(outputs: Sequence[Tensor], has_weight: Tensor) -> ValueError:
    for member, output in enumerate(outputs):
        bad_rows = (~output.isfinite().all(1) & has_weight).nonzero()
        if len(bad_rows):
            row = int(bad_rows[0])
            return ValueError(
                f"Member {member} predicts NaN or infinity in row {row}. Drop that row, or give it weight 0."
            )
    return ValueError(
        "The predictions are so large that their sum of squares overflows. Scale them, and the target, down."
    )


def _greedy_weights(
    outputs: Sequence[Tensor], scorer: Scorer, factor: np.ndarray, n_steps: int, link: Callable[[Tensor], Tensor]
) -> np.ndarray:
    """Add the member that helps most, again and again, and keep the best mean seen (Caruana et al., 2004).

    Squared error breaks ties in the score. For a regression without a scorer it is the score, and `factor` is enough.
    """
    n_members = len(outputs)
    needs_rows = scorer.scoring is not None or not scorer.is_regression
    has_weight = scorer.weights[:, None] > 0

    times_chosen = np.zeros(n_members)
    total = scorer.weights.new_zeros(outputs[0].shape)  # of the chosen members' outputs
    step_merits = []
    step_weights = []
    for size in range(1, n_steps + 1):
        candidates = (times_chosen + np.eye(n_members)) / size  # the weights if each member in turn were added
        errors = np.linalg.norm(candidates @ factor[:, :-1].T - factor[:, -1], axis=1)
        errors = errors.astype(np.float32)  # so that rounding does not break ties
        if needs_rows:
            scores = [scorer(link(((total + output) / size).where(has_weight, 0.0))) for output in outputs]
        else:
            scores = [0.0] * n_members

        merits = list(zip(scores, -errors, strict=True))
        best = merits.index(max(merits))
        step_merits.append(merits[best])
        step_weights.append(candidates[best])
        times_chosen[best] += 1
        total += outputs[best]

    return step_weights[step_merits.index(max(step_merits))]
