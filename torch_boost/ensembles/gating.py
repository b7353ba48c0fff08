"""Training the gate of a conditional blend."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_boost.data.limits import check_memory
from torch_boost.ensembles.scoring import Scorer
from torch_boost.ensembles.weights import fixed_weights
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.inputs import fit_inputs
from torch_boost.models.combiners import Gate
from torch_boost.models.ensemble import one_hot
from torch_boost.models.linear import linear_layer

HIDDEN_UNITS = 32
BATCH_SIZE = 256
LEARNING_RATE = 0.01
UNIFORM_FRACTION = 0.05  # of the weight is spread evenly at the start, so that every member gets a gradient
CELLS_AT_ONCE = 2**20  # of the gate's inputs

# Early stopping. A check is one measurement of the validation loss.
VALIDATION_FRACTION = 0.2
STEPS_PER_CHECK = 25
MAX_CHECKS = 120
PATIENCE = 8
MIN_IMPROVEMENT = 1e-3  # relative to the linear blend's loss, for a check to count as progress


def fit_gate(data: Data, member: Batch, outputs: Sequence[Tensor]) -> Gate:
    """Minimise the squared error of the gated mean of `outputs` [rows, classes or 1], by Adam.

    The gate starts as the linear blend, and moves away from it only as far as that helps on validation rows.
    """
    weights = member.counted_weights()[0]
    generator = torch.Generator().manual_seed(int(member.seeds))
    rows = weights.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator, device="cpu").to(data.device)]

    scorer = Scorer(member.y[0], weights, member.classes, None)
    linear_weights = torch.from_numpy(fixed_weights(outputs, scorer, "linear"))
    linear_weights = (linear_weights / linear_weights.sum()).nan_to_num()
    gate = _initial_gate(data, member, rows, linear_weights, generator)

    n_validation = min(int(VALIDATION_FRACTION * len(rows)), CELLS_AT_ONCE // len(gate.features) + BATCH_SIZE)
    if n_validation == 0 or len(outputs) == 1:
        return gate
    trainer = _GateTrainer(gate, data, member, outputs, validation_rows=rows[:n_validation])
    return trainer.train(rows[n_validation:], generator)


class _Examples(NamedTuple):
    """Some rows, as the gate's loss takes them."""

    inputs: Tensor  # [rows, features]
    residuals: Tensor  # [rows, members, outputs]
    weights: Tensor  # [rows]


class _GateTrainer:
    """Adam on random minibatches, with early stopping."""

    def __init__(
        self, gate: Gate, data: Data, member: Batch, outputs: Sequence[Tensor], validation_rows: Tensor
    ) -> None:
        self._gate = gate
        self._data = data
        self._member = member
        self._outputs = outputs

        # The loss is scaled by the validation rows, so that one learning rate suits any units.
        self._weights = member.counted_weights()[0]
        self._weight_scale = self._weights[validation_rows].mean()
        self._validation = self._examples(validation_rows)
        self._residual_scale = self._validation.residuals.abs().mean().clamp(min=1e-300)

    def train(self, rows: Tensor, generator: torch.Generator) -> Gate:
        """Train on `rows`, and return a copy of the gate at its best check."""
        best_gate = copy.deepcopy(self._gate)
        best_loss = float(self._loss(self._validation))
        min_improvement = MIN_IMPROVEMENT * best_loss
        checks_since_best = 0

        optimizer = torch.optim.Adam(self._gate.requires_grad_().parameters(), LEARNING_RATE, fused=True)
        for _ in range(MAX_CHECKS):
            with torch.enable_grad():
                for minibatch in self._minibatches(rows, generator):
                    self._loss(minibatch).backward()
                    optimizer.step()
                    optimizer.zero_grad()

            loss = float(self._loss(self._validation))
            if loss < best_loss - min_improvement:
                best_gate = copy.deepcopy(self._gate).requires_grad_(False)
                best_loss = loss
                checks_since_best = 0
            else:
                checks_since_best += 1
            if checks_since_best == PATIENCE:
                break
        return best_gate

    def _minibatches(self, rows: Tensor, generator: torch.Generator) -> Iterator[_Examples]:
        """Yield the minibatches between two checks. As many as fit are prepared together, which saves torch calls."""
        indices = torch.randint(len(rows), (STEPS_PER_CHECK * BATCH_SIZE,), generator=generator, device="cpu")
        drawn = rows[indices.to(rows)]
        batches_at_once = max(1, CELLS_AT_ONCE // (BATCH_SIZE * len(self._gate.features)))
        for chunk in drawn.split(batches_at_once * BATCH_SIZE):
            inputs, residuals, weights = self._examples(chunk)
            yield from map(_Examples, inputs.split(BATCH_SIZE), residuals.split(BATCH_SIZE), weights.split(BATCH_SIZE))

    def _examples(self, rows: Tensor) -> _Examples:
        y = self._member.y[0][rows]
        n_classes = self._member.n_classes
        target = one_hot(y, n_classes) if n_classes else y[:, None]
        residuals = torch.stack([output[rows] / 2 - target / 2 for output in self._outputs], 1)  # halves never overflow
        inputs = self._gate.inputs(self._data.rows.values[rows])
        return _Examples(inputs, residuals, self._weights[rows] / self._weight_scale)

    def _loss(self, examples: _Examples) -> Tensor:
        gates = self._gate.gates(examples.inputs)
        blended_residuals = (gates[..., None] * examples.residuals).sum(1)  # since the gates sum to one
        squared_errors = (blended_residuals / self._residual_scale).square().sum(1)
        return squared_errors @ examples.weights / len(examples.weights)


def _initial_gate(data: Data, member: Batch, rows: Tensor, weights: Tensor, generator: torch.Generator) -> Gate:
    """Return a gate that gives every row nearly these `weights` [members]. The `rows` are in random order."""
    features = fit_inputs(data, member.features[0], member.counted_weights()[0])
    check_memory("Training the gate", 64 * BATCH_SIZE * len(features), data.device)
    n_sampled = 4 * CELLS_AT_ONCE // len(features) + BATCH_SIZE
    scaling = _robust_scaling(features(data.rows.values[rows[:n_sampled]]))

    parameters = torch.empty((HIDDEN_UNITS, len(features) + 1), dtype=torch.float64, device="cpu")
    nn.init.normal_(parameters, std=len(member.features[0]) ** -0.5, generator=generator)
    hidden_layer = linear_layer(parameters[:, 1:].clone(), parameters[:, 0].clone())

    bias = ((1 - UNIFORM_FRACTION) * weights + UNIFORM_FRACTION / len(weights)).log()
    output_layer = linear_layer(bias.new_zeros((len(bias), HIDDEN_UNITS)), bias)
    return Gate(features, scaling, hidden_layer, output_layer).to(data.device)


def _robust_scaling(sample: Tensor) -> Tensor:
    """Return each column's median and spread [2, columns].

    The spread is between the quartiles, since one wild value would squeeze all others together. Where those are equal
    it is the largest deviation, so one-hot inputs stay as they are.
    """
    n_rows = len(sample)
    low, median, high = sample.sort(0).values[[n_rows // 4, n_rows // 2, 3 * n_rows // 4]]
    spread = torch.where(high > low, high - low, (sample - median).abs().amax(0))
    spread = spread.where((spread > 0) & spread.isfinite(), 1.0)
    return torch.stack([median, spread])
