"""Any torch network as a learner, trained by Adam on a weighted loss."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_boost.data import ragged
from torch_boost.data.limits import check_draw, check_memory
from torch_boost.data.sparse import Matrix, column_blocks, dense
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_flag, check_not_negative, check_positive, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.networks import Unbatched, Vmapped, can_be_vmapped, fresh_network, in_training, seeded
from torch_boost.models.ensemble import ModelList
from torch_boost.models.linear import Inputs
from torch_boost.models.net import Net, as_logits, network_dtype, refuse_infinity, run_network, scaled

CPU_BUDGET_BYTES = 2**30  # a step costs much the same for many members as for one, so the cache is no limit
GATHERED_CELLS = 2**20  # of the coming steps' inputs, which are prepared at once


class _Member(NamedTuple):
    net: Net
    seed: int
    rows: Tensor  # each as often as it was drawn
    y: Tensor  # for those rows; standardised, if they are values
    weights: Tensor  # for those rows, with the mean 1


@dataclass(frozen=True)
class NetLearner(Learner):
    """A member's start and its order of rows depend on its seed alone, so the batch changes only the rounding."""

    module: nn.Module | None
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    standardize: bool
    step_name = "epoch"

    def __post_init__(self) -> None:
        if self.module is not None and not isinstance(self.module, nn.Module):
            raise TypeError(f"module must be an instance of torch.nn.Module, not {self.module!r}.")
        if self.module is not None and not any(part.requires_grad for part in self.module.parameters()):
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
        parts = () if self.module is None else self.module.parameters()
        n_parameters = sum(part.numel() for part in parts if not nn.parameter.is_lazy(part))
        return 64 * data.n_rows + 24 * n_parameters + 2**13 * min(self.batch_size, data.n_rows)

    def budget(self, data: Data) -> int:
        return CPU_BUDGET_BYTES if data.device.type == "cpu" else super().budget(data)

    def steps(self, data: Data, batch: Batch) -> Generator[None, None, ModelList]:
        n_dense = min(data.n_rows, 4 * self.batch_size * len(batch)) if data.rows.is_sparse else data.n_rows
        check_memory("Training a network on X", 8 * n_dense * data.n_features, data.device)
        X = data.rows.values
        members = [self._member(data, member) for member in batch.singles()]
        groups: dict[tuple[int, int], list[_Member]] = {}
        for member in members:
            groups.setdefault((len(member.rows), len(member.net.inputs.columns)), []).append(member)
        for group in groups.values():
            together = can_be_vmapped(group[0].net.network, _inputs(X, group[:1], group[0].rows[None, [0, -1]])[0])
            for stack in [group] if together else [[member] for member in group]:
                yield from self._train(X, stack, together)
        return ModelList.of([member.net for member in members])

    def _member(self, data: Data, batch: Batch) -> _Member:
        X = data.rows.values
        seed = int(batch.seeds)
        masses = batch.masses()[0]
        inputs = self._inputs(data, batch.features[0])
        shares = masses / masses.sum()
        scaling = self._scaling(data, inputs, shares)
        y = batch.y[0]
        target = scaling.new_tensor([1.0, 0.0])
        if not batch.n_classes and self.standardize:
            target[1] = shares @ y
            target[0] = _spread(y[:, None] - target[1], shares)[0]
        y = y.long() if batch.n_classes else (y - target[1]) / target[0]

        check_draw(int(batch.counts.sum()), data.device)
        rows = torch.repeat_interleave(batch.counts[0].long())
        network = fresh_network(self.module, len(inputs.columns), max(batch.n_classes, 1), seed)
        if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in network.modules()):
            # On CUDA an index out of range ends the process's use of the device, so the host tries the extremes first.
            blocks = (scaled(inputs(X[some]), scaling) for some in rows.split(max(1, GATHERED_CELLS // X.shape[1])))
            extremes = torch.cat([torch.stack(block.aminmax(dim=0)) for block in blocks]).aminmax(dim=0)
            _check_outputs(network.cpu().eval(), torch.stack(extremes).cpu(), batch)
        network = network.to(data.device, X.dtype if self.module is None else None)
        _check_outputs(network.eval(), scaled(inputs(X[rows[[0, -1]]]), scaling), batch)
        weights = (shares / batch.counts[0])[rows] * len(rows)
        net = Net(network, inputs, scaling, target, (data.n_features, batch.n_classes))
        return _Member(net, seed, rows, y[rows], weights)

    def _inputs(self, data: Data, features: Tensor) -> Inputs:
        """The default network reads categories one-hot. A user's module has fixed inputs, and gets their codes."""
        n_categories, categories = (part.to(data.device) for part in data.schema.joined_categories())
        n_categories = n_categories * (self.module is None)
        return Inputs.of(features, n_categories[features], categories[ragged.places(n_categories, features)])

    def _scaling(self, data: Data, inputs: Inputs, shares: Tensor) -> Tensor:
        """Return `Net.scaling`, from the member's own rows."""
        scaling = shares.new_tensor([[0.0], [0.0], [1.0]]).repeat(1, len(inputs.columns))
        rows = shares.nonzero()[:, 0]
        plain = inputs.category.isnan().nonzero()[:, 0]
        for part, block in column_blocks(data.rows.values, rows, inputs.columns[plain]):
            places = plain[part]
            X = block.double()
            refuse_infinity(X, inputs.columns[places], data.schema.names)
            mean = (shares[rows] @ X.nan_to_num() / (shares[rows] @ (X == X).double())).nan_to_num()
            scaling[0, places] = mean
            if self.standardize:
                scaling[1, places] = mean
                scaling[2, places] = _spread((X - mean).nan_to_num(), shares[rows], mean)
        return scaling

    def _train(self, X: Matrix, stack: list[_Member], together: bool) -> Iterator[None]:
        networks = [in_training(member.net.network) for member in stack]
        runner = Vmapped(networks) if together else Unbatched(networks[0])
        optimizer = torch.optim.AdamW(runner.parameters, float(self.lr), weight_decay=self.weight_decay, fused=True)
        rows, y, weights = (torch.stack(column) for column in list(zip(*stack, strict=True))[2:])
        weights = weights.to(network_dtype(networks[0]))
        is_class = stack[0].net.n_classes > 0
        shufflers = [torch.Generator().manual_seed(member.seed) for member in stack]
        # Nearly equal batches: a last one of a single row would break batch normalisation.
        n_rows = rows.shape[1]
        n_steps = -(-rows.shape[1] // self.batch_size)
        ends = [n_rows * step // n_steps for step in range(n_steps + 1)]
        ahead = max(1, GATHERED_CELLS // (len(stack) * ends[1] * max(X.shape[1], stack[0].net.scaling.shape[1])))
        for epoch in range(self.epochs):
            order = torch.stack([torch.randperm(n_rows, generator=own, device="cpu") for own in shufflers]).to(X.device)
            with seeded(epoch if together else stack[0].seed + epoch, X.device), torch.enable_grad():
                for first in range(0, n_steps, ahead):
                    cuts = ends[first : first + ahead + 1]
                    chosen = order[:, cuts[0] : cuts[-1]]
                    sizes = torch.tensor(cuts, device="cpu").diff().tolist()
                    parts = (_inputs(X, stack, rows.gather(1, chosen)), y.gather(1, chosen), weights.gather(1, chosen))
                    for inputs, wanted, weight in zip(*(part.split(sizes, 1) for part in parts), strict=True):
                        optimizer.zero_grad()
                        (_losses(runner(inputs), wanted, is_class) * weight).mean(1).sum().backward()
                        optimizer.step()
            if epoch + 1 < self.epochs:
                yield
        optimizer.zero_grad()
        runner.write_back()
        if not all(part.isfinite().all() for part in runner.parameters):
            raise ValueError("Training diverged: a parameter is not finite. Lower lr, or pass standardize=True.")
        for network in networks:
            network.eval()


def _inputs(X: Matrix, stack: list[_Member], rows: Tensor) -> Tensor:
    """Return what the members' networks read [members, rows, inputs] for `rows` [members, rows]."""
    nets = [member.net for member in stack]
    values = dense(X, rows.flatten()).unflatten(0, rows.shape).double()
    columns, category = (torch.stack([net.inputs.get_buffer(name) for net in nets]) for name in ("columns", "category"))
    if columns.shape[1] != X.shape[1] or not category.isnan().all():
        values = torch.stack([net.inputs(own) for net, own in zip(nets, values, strict=True)])
    return scaled(values, torch.stack([net.scaling for net in nets])).to(network_dtype(nets[0].network))


def _losses(found: Tensor, y: Tensor, is_class: bool) -> Tensor:
    found = found.reshape(*y.shape, -1)
    if not is_class:
        return (found[..., 0] - y.to(found.dtype)).square()
    return nn.functional.cross_entropy(as_logits(found).transpose(1, 2), y, reduction="none")


def _spread(centred: Tensor, shares: Tensor, mean: Tensor | float = 0.0) -> Tensor:
    """Return each column's standard deviation, or 1 where it is constant but for rounding."""
    reach = centred.abs().amax(0)
    spread = (shares @ (centred / reach).square()).sqrt() * reach
    return spread.where(spread > 1e-14 * torch.as_tensor(mean, device=spread.device).abs(), 1.0)


def _check_outputs(network: nn.Module, X: Tensor, batch: Batch) -> None:
    n_classes = batch.n_classes
    try:
        with seeded(int(batch.seeds), X.device), torch.no_grad():  # a lazy layer draws its parameters here
            width = run_network(network, X).shape[1]
    except RuntimeError as error:
        raise ValueError(f"The module cannot take rows of {X.shape[1]} features: {error}") from error
    except IndexError as error:
        raise ValueError(
            f"The module cannot take these rows: {error}. An embedding needs standardize=False."
        ) from error
    if width not in ((1, 2) if n_classes in (1, 2) else (n_classes or 1,)):
        wanted = f"one logit for each of the {n_classes} classes" if n_classes else "one value"
        wanted += ", since algorithm 'real' or 'gentle' sets each class against the rest" * bool(batch.labels)
        raise ValueError(f"The module returns {width} outputs for each row, but must return {wanted}.")
