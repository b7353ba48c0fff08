"""Fixed weights for members, from their predictions."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from torch_boost.ensembles.scoring import Scorer
from torch_boost.models.ensemble import one_hot

METHODS = ("select", "uniform", "linear", "greedy")
GREEDY_STEPS = 50
CELLS_AT_ONCE = {"cpu": 2**18, "cuda": 2**25}  # on the CPU, what fits in a core's cache


def fixed_weights(outputs: Sequence[Tensor], scorer: Scorer, method: str) -> np.ndarray:
    """Return a weight for each member's `outputs` [rows, classes or 1]. Only linear ones need not sum to one."""
    factor = reduced(outputs, scorer)
    equal = np.full(len(outputs), 1 / len(outputs))
    if method == "uniform":
        return equal
    if method == "linear":
        weights = nnls(factor[:, :-1], factor[:, -1], maxiter=100 * len(outputs))[0]
        return weights if weights.any() or not len(scorer.classes) else equal
    return _greedy(outputs, scorer, factor, 1 if method == "select" else GREEDY_STEPS)


def reduced(outputs: Sequence[Tensor], scorer: Scorer) -> np.ndarray:
    """Return `R`, at most [members + 1, members + 1], such that `|R @ (w, -1)|` is proportional to the error of `w`.

    It is the triangular factor of the weighted `[outputs, target]`, built a few rows at a time. The normal equations
    would be quicker, but square the condition number, and good members are nearly collinear.
    """
    (n_rows, width) = outputs[0].shape
    n_columns = len(outputs) + 1
    device = scorer.y.device
    step = max(1, max(CELLS_AT_ONCE.get(device.type, 2**22) // n_columns, 8 * n_columns) // width)
    factor = torch.zeros((0, n_columns), dtype=torch.float64, device=device)
    for first in range(0, n_rows, step):
        y = scorer.y[first : first + step]
        roots = scorer.masses[first : first + step, None].sqrt()
        target = one_hot(y, width) if len(scorer.classes) else y[:, None]
        block = torch.stack([*(own[first : first + step] for own in outputs), target])  # float64, like the target
        block = block.mul_(roots).masked_fill_(roots == 0, 0.0).flatten(1)
        factor = torch.linalg.qr(torch.cat([factor.T, block], 1).T, mode="r").R
    if not factor.isfinite().all():
        raise ValueError(_first_fault(outputs, scorer.masses > 0))
    return (factor / factor.abs().max()).nan_to_num().numpy(force=True)


def _first_fault(outputs: Sequence[Tensor], counted: Tensor) -> str:
    for member, own in enumerate(outputs):
        if len(rows := (~own.isfinite().all(1) & counted).nonzero()):
            return (
                f"Member {member} predicts NaN or infinity in row {int(rows[0])}. Drop that row, or give it weight 0."
            )
    return "The predictions are so large that their sum of squares overflows. Scale them, and the target, down."


def _greedy(outputs: Sequence[Tensor], scorer: Scorer, factor: np.ndarray, n_steps: int) -> np.ndarray:
    """Add the member that helps most, again and again, and keep the best mean seen (Caruana et al., 2004).

    Squared error breaks ties in the score. For values without a scorer it is the score, and `factor` is enough.
    """
    by_rows = scorer.scoring is not None or len(scorer.classes) > 0
    counts = np.zeros(len(outputs))
    total = scorer.masses.new_zeros(outputs[0].shape)
    history = []
    counted = scorer.masses[:, None] > 0
    for size in range(1, n_steps + 1):
        candidates = (counts + np.eye(len(outputs))) / size
        errors = np.linalg.norm(candidates @ factor[:, :-1].T - factor[:, -1], axis=1).astype(np.float32)  # ties tie
        scores = [scorer(((total + own) / size).where(counted, 0.0)) if by_rows else 0.0 for own in outputs]
        best = max(range(len(outputs)), key=lambda member: (scores[member], -errors[member]))
        history.append(((scores[best], -errors[best]), candidates[best]))
        counts[best] += 1
        total += outputs[best]
    return max(history, key=lambda step: step[0])[1]
