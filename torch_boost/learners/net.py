"""A user's torch network as a learner, trained by Adam on a weighted loss."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_boost.data.limits import check_draw, check_memory
from torch_boost.data.sparse import Matrix, column_blocks, dense
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag, check_not_negative, check_positive, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.networks import Unbatched, Vmapped, can_be_vmapped, fresh_network, in_training, seeded
from torch_boost.models.ensemble import ModelList
from torch_boost.models.inputs import Inputs
from torch_boost.models.net import Net, network_dtype, refuse_infinity, run_network, scaled

CPU_BUDGET_BYTES = 2**30  # a step costs much the same for many members as for one, so the cache is no limit
GATHERED_CELLS = 2**20  # of the coming steps' inputs, which are prepared at once


class _Member(NamedTuple):
    net: Net
    seed: int
    rows: Tensor  # each as often as it was drawn
    y: Tensor  # for those rows; standardised, for regression
    weights: Tensor  # for those rows, with the mean 1


@dataclass(frozen=True)
class NetLearner(Learner):
    """A member's start and its order of rows depend on its seed alone, so the batch changes only the rounding."""

    module: nn.Module
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    standardize: bool
    step_name = "epoch"
    cpu_budget_bytes = CPU_BUDGET_BYTES

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"module must be an instance of torch.nn.Module, not {self.module!r}.")
        if not any(weight.requires_grad for weight in self.module.parameters()):
            raise ValueError("module has no parameter to train. To blend a trained network, wrap it in Trained.")
        whole_number("epochs", self.epochs)
        whole_number("batch_size", self.batch_size)
        check_positive("lr", self.lr, 1e6)
        check_not_negative("weight_decay", self.weight_decay)
        check_flag("standardize", self.standardize)

    @property
    def n_steps(self) -> int:
        return self.epochs

    def member_bytes(self, data: Data, n_classes: int) -> int:
        parameters = self.module.parameters()
        n_parameters = sum(parameter.numel() for parameter in parameters if not nn.parameter.is_lazy(parameter))
        return 64 * data.n_rows + 24 * n_parameters + 2**13 * min(self.batch_size, data.n_rows)

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        n_dense_rows = data.n_rows
        if data.rows.is_sparse:
            n_dense_rows = min(data.n_rows, 4 * self.batch_size * len(batch))
        check_memory("Training a network on X", 8 * n_dense_rows * data.n_features, data.device)

        X = data.rows.values
        members = [self._member(data, member) for member in batch.singles()]
        for group in _groups_of_one_shape(members):
            first = group[0]
            trial_inputs = _network_inputs(X, [first], first.rows[None, [0, -1]])[0]
            if can_be_vmapped(first.net.network, trial_inputs):
                yield from self._train(X, group, vmapped=True)
            else:
                for member in group:
                    yield from self._train(X, [member], vmapped=False)
        return ModelList.of([member.net for member in members])

    def _member(self, data: Data, batch: Batch) -> _Member:
        """Return the untrained model of a batch of one member, with what it is trained on."""
        weights = batch.counted_weights()[0]
        fractions = weights / weights.sum()
        inputs = _plain_inputs(batch.features[0])
        scaling = self._input_scaling(data, inputs, fractions)

        y = batch.y[0]
        target = scaling.new_tensor([1.0, 0.0])
        if batch.n_classes:
            y = y.long()
        elif self.standardize:
            target = target_scaling(y, fractions)
            y = (y - target[1]) / target[0]

        check_draw(int(batch.counts.sum()), data.device)
        rows = torch.repeat_interleave(batch.counts[0].long())
        weights = (fractions / batch.counts[0])[rows] * len(rows)

        network = self._network(data, batch, inputs, scaling, rows)
        net = Net(network, inputs, scaling, target, data.n_features, batch.n_classes)
        return _Member(net, int(batch.seeds), rows, y[rows], weights)

    def _input_scaling(self, data: Data, inputs: Inputs, fractions: Tensor) -> Tensor:
        """Return `Net.scaling`, from the rows that have `fractions` [rows] of the member's weight."""
        scaling = fractions.new_tensor([[0.0], [0.0], [1.0]]).repeat(1, len(inputs.columns))
        filler, shift, spread = scaling
        rows = fractions.nonzero()[:, 0]
        fractions = fractions[rows]

        for chosen, block in column_blocks(data.rows.values, rows, inputs.columns):
            X = block.double()
            refuse_infinity(X, inputs.columns[chosen], data.schema.names)
            present_fraction = fractions @ (~X.isnan()).double()
            mean = (fractions @ X.nan_to_num() / present_fraction).nan_to_num()
            filler[chosen] = mean
            if self.standardize:
                shift[chosen] = mean
                spread[chosen] = _spread((X - mean).nan_to_num(), fractions, mean)
        return scaling

    def _network(self, data: Data, batch: Batch, inputs: Inputs, scaling: Tensor, rows: Tensor) -> nn.Module:
        """Return a fresh network on the device, once it has shown that it can take the member's `rows`."""
        X = data.rows.values
        network = fresh_network(self.module, int(batch.seeds))
        if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in network.modules()):
            # On CUDA an index out of range ends the process's use of the device, so the host tries the extremes first.
            chunks = rows.split(max(1, GATHERED_CELLS // X.shape[1]))
            by_chunk = [_extremes(scaled(inputs(X[chunk]), scaling)) for chunk in chunks]
            _check_outputs(network.cpu().eval(), _extremes(torch.cat(by_chunk)).cpu(), batch)

        network = network.to(data.device)
        _check_outputs(network.eval(), scaled(inputs(X[rows[[0, -1]]]), scaling), batch)
        return network

    def _train(self, X: Matrix, group: list[_Member], vmapped: bool) -> Iterator[None]:
        """Train the members' networks in place, and pause between epochs."""
        networks = [in_training(member.net.network) for member in group]
        runner = Vmapped(networks) if vmapped else Unbatched(networks[0])
        optimizer = torch.optim.AdamW(runner.parameters, float(self.lr), weight_decay=self.weight_decay, fused=True)
        minibatches = _Minibatches(X, group, self.batch_size)

        for epoch in range(self.epochs):
            seed = epoch if vmapped else group[0].seed + epoch
            with seeded(seed, X.device), torch.enable_grad():
                for inputs, y, weights in minibatches.epoch():
                    optimizer.zero_grad()
                    outputs = runner(inputs).reshape(*y.shape, -1)
                    losses = row_losses(outputs.transpose(1, 2), y)
                    (losses * weights).mean(1).sum().backward()
                    optimizer.step()
            if epoch + 1 < self.epochs:
                yield

        optimizer.zero_grad()
        runner.write_back()
        if not all(parameter.isfinite().all() for parameter in runner.parameters):
            raise ValueError("Training diverged: a parameter is not finite. Lower lr, or pass standardize=True.")
        for network in networks:
            network.eval()


class _Minibatches:
    """The shuffled rows of members that are trained together."""

    def __init__(self, X: Matrix, group: list[_Member], batch_size: int) -> None:
        self._X = X
        self._group = group
        self._shufflers = [torch.Generator().manual_seed(member.seed) for member in group]

        net = group[0].net
        self._rows = torch.stack([member.rows for member in group])
        self._y = torch.stack([member.y for member in group])
        self._weights = torch.stack([member.weights for member in group]).to(network_dtype(net.network))

        # Nearly equal batches: a last one of a single row would break batch normalisation.
        n_rows = self._rows.shape[1]
        n_steps = math.ceil(n_rows / batch_size)
        sizes = [n_rows * (step + 1) // n_steps - n_rows * step // n_steps for step in range(n_steps)]

        # The inputs of a block of steps are gathered at once.
        cells_per_step = len(group) * sizes[0] * max(X.shape[1], len(net.inputs.columns))
        block_steps = max(1, GATHERED_CELLS // cells_per_step)
        self._blocks = [sizes[start : start + block_steps] for start in range(0, n_steps, block_steps)]

    def epoch(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each step's inputs [members, rows, inputs], and its targets and weights [members, rows]."""
        n_rows = self._rows.shape[1]
        orders = [torch.randperm(n_rows, generator=shuffler, device="cpu") for shuffler in self._shufflers]
        order = torch.stack(orders).to(self._X.device)

        block_orders = order.split([sum(sizes) for sizes in self._blocks], 1)
        for sizes, chosen in zip(self._blocks, block_orders, strict=True):
            inputs = _network_inputs(self._X, self._group, self._rows.gather(1, chosen))
            y = self._y.gather(1, chosen)
            weights = self._weights.gather(1, chosen)
            yield from zip(inputs.split(sizes, 1), y.split(sizes, 1), weights.split(sizes, 1), strict=True)


def _plain_inputs(features: Tensor) -> Inputs:
    """A module has fixed inputs, so it gets a category as its code."""
    return Inputs(features.clone(), torch.full_like(features, torch.nan, dtype=torch.float64))


def _groups_of_one_shape(members: list[_Member]) -> list[list[_Member]]:
    """Group the members that have as many rows and as many inputs, and so can be trained together."""
    groups: dict[tuple[int, int], list[_Member]] = {}
    for member in members:
        shape = (len(member.rows), len(member.net.inputs.columns))
        groups.setdefault(shape, []).append(member)
    return list(groups.values())


def _network_inputs(X: Matrix, group: list[_Member], rows: Tensor) -> Tensor:
    """Return what the members' networks read [members, rows, inputs] for `rows` [members, rows]."""
    nets = [member.net for member in group]
    values = dense(X, rows.flatten()).unflatten(0, rows.shape).double()

    if len(nets[0].inputs.columns) < X.shape[1]:
        values = torch.stack([net.inputs(net_values) for net, net_values in zip(nets, values, strict=True)])

    scaling = torch.stack([net.scaling for net in nets])
    return scaled(values, scaling).to(network_dtype(nets[0].network))


def row_losses(outputs: Tensor, y: Tensor) -> Tensor:
    """Return the squared error or cross-entropy [members, rows] of `outputs` [members, outputs, rows]."""
    if y.is_floating_point():
        return nn.functional.mse_loss(outputs.squeeze(1), y.to(outputs.dtype), reduction="none")
    if outputs.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(outputs.squeeze(1), y.to(outputs.dtype), reduction="none")
    return nn.functional.cross_entropy(outputs, y, reduction="none")


def target_scaling(y: Tensor, fractions: Tensor) -> Tensor:
    """Return the standard deviation and the mean [2] of targets that have these `fractions` of the weight."""
    mean = fractions @ y
    return torch.stack([_spread(y[:, None] - mean, fractions)[0], mean])


def _spread(centred: Tensor, fractions: Tensor, mean: Tensor | float = 0.0) -> Tensor:
    """Return each column's standard deviation, or 1 where it is constant but for rounding."""
    largest = centred.abs().amax(0)  # taken out of the squares, which might overflow
    spread = (fractions @ (centred / largest).square()).sqrt() * largest
    rounding_error = 1e-14 * torch.as_tensor(mean, device=spread.device).abs()
    return spread.where(spread > rounding_error, 1.0)


def _extremes(X: Tensor) -> Tensor:
    """Return each column's minimum and maximum [2, columns]."""
    return torch.stack(X.aminmax(dim=0))


def _check_outputs(network: nn.Module, X: Tensor, batch: Batch) -> None:
    """Raise unless the network takes `X`, and returns as many outputs as the task needs."""
    try:
        with seeded(int(batch.seeds), X.device), torch.no_grad():  # a lazy layer draws its parameters here
            n_outputs = run_network(network, X).shape[1]
    except RuntimeError as error:
        raise ValueError(f"The module cannot take rows of {X.shape[1]} features: {error}") from error
    except IndexError as error:
        raise ValueError(
            f"The module cannot take these rows: {error}. An embedding needs standardize=False."
        ) from error

    if not batch.n_classes:
        allowed = [1]
        expected = "one value"
    else:
        allowed = [1, 2] if batch.n_classes <= 2 else [batch.n_classes]
        expected = f"one logit for each of the {batch.n_classes} classes"
    if batch.labels is not None:
        expected += ", since algorithm 'real' or 'gentle' sets each class against the rest"
    if n_outputs not in allowed:
        raise ValueError(f"The module returns {n_outputs} outputs for each row, but must return {expected}.")
