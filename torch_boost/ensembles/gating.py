"""Training the gate of a conditional blend."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torch_boost.data.limits import check_memory
from torch_boost.ensembles.scoring import Scorer
from torch_boost.ensembles.weights import fixed_weights
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.linear import fit_features
from torch_boost.models.combiners import Gate
from torch_boost.models.ensemble import one_hot
from torch_boost.models.linear import linear_layer

HIDDEN_UNITS = 32
BATCH_SIZE = 256
LEARNING_RATE = 0.01
STEPS_PER_CHECK = 25
MOST_CHECKS = 120
PATIENCE = 8
CHECKED_SHARE, MOST_CHECKED_CELLS = 0.2, 2**20  # of the rows, which decide when to stop
LEAST_START = 0.05  # the share that is spread evenly at the start, so that every member gets a gradient
LEAST_GAIN = 1e-3  # of the linear blend's loss, for a check to count as progress


def fit_gate(data: Data, member: Batch, outputs: Sequence[Tensor]) -> Gate:
    """Minimise the squared error of the gated mean of `outputs` [rows, classes or 1], by Adam.

    The gate starts as the linear blend, and moves away from it only as far as that helps on rows set aside.
    """
    masses = member.masses()[0]
    generator = torch.Generator().manual_seed(int(member.seeds))
    rows = masses.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator, device="cpu").to(data.device)]
    start = torch.from_numpy(fixed_weights(outputs, Scorer(member.y[0], masses, member.classes, None), "linear"))
    gate = _fresh_gate(data, member, rows, (start / start.sum()).nan_to_num(), generator)
    n_checked = min(int(CHECKED_SHARE * len(rows)), MOST_CHECKED_CELLS // len(gate.features) + BATCH_SIZE)
    if not n_checked or len(outputs) == 1:
        return gate

    def prepared(chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y = member.y[0][chosen]
        target = one_hot(y, member.n_classes) if member.n_classes else y[:, None]
        misses = torch.stack([own[chosen] / 2 - target / 2 for own in outputs], 1)  # the gates sum to one
        return gate.inputs(data.rows.values[chosen]), misses, masses[chosen] / masses[rows[:n_checked]].mean()

    checked = prepared(rows[:n_checked])
    trained = rows[n_checked:]
    unit = checked[1].abs().mean().clamp(min=1e-300)

    def loss(inputs: Tensor, misses: Tensor, weights: Tensor) -> Tensor:
        return ((gate.gates(inputs)[..., None] * misses).sum(1) / unit).square().sum(1) @ weights / len(weights)

    best = copy.deepcopy(gate)
    least = float(loss(*checked))
    waited = 0
    least_gain = LEAST_GAIN * least
    optimizer = torch.optim.Adam(gate.requires_grad_().parameters(), LEARNING_RATE, fused=True)
    for _ in range(MOST_CHECKS):
        places = torch.randint(len(trained), (STEPS_PER_CHECK * BATCH_SIZE,), generator=generator, device="cpu")
        drawn = trained[places.to(rows)]
        with torch.enable_grad():
            for some in drawn.split(BATCH_SIZE * max(1, MOST_CHECKED_CELLS // (BATCH_SIZE * len(gate.features)))):
                for parts in zip(*(part.split(BATCH_SIZE) for part in prepared(some)), strict=True):
                    loss(*parts).backward()
                    optimizer.step()
                    optimizer.zero_grad()
        if (now := float(loss(*checked))) < least - least_gain:
            best = copy.deepcopy(gate).requires_grad_(False)
            least = now
            waited = 0
        elif (waited := waited + 1) == PATIENCE:
            break
    return best


def _fresh_gate(data: Data, member: Batch, rows: Tensor, start: Tensor, generator: torch.Generator) -> Gate:
    features = fit_features(data, member.features[0], member.masses()[0])
    check_memory("Training the gate", 64 * BATCH_SIZE * len(features), data.device)
    sample = features(data.rows.values[rows[: 4 * MOST_CHECKED_CELLS // len(features) + BATCH_SIZE]])
    # Quartiles, since one wild value would squeeze all others together. One-hot inputs stay as they are.
    low, middle, high = sample.sort(0).values[[len(sample) // 4, len(sample) // 2, 3 * len(sample) // 4]]
    spread = (high - low).where(high > low, (sample - middle).abs().amax(0))
    scaling = torch.stack([middle, spread.where((spread > 0) & spread.isfinite(), 1.0)])

    hidden = torch.empty((HIDDEN_UNITS, len(features) + 1), dtype=torch.float64, device="cpu")
    nn.init.normal_(hidden, std=len(member.features[0]) ** -0.5, generator=generator)
    bias = ((1 - LEAST_START) * start + LEAST_START / len(start)).log()
    first = linear_layer(hidden[:, 1:].clone(), hidden[:, 0].clone())
    last = linear_layer(bias.new_zeros((len(bias), HIDDEN_UNITS)), bias)
    return Gate(features, scaling, first, last).to(data.device)
