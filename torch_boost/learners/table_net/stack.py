"""The default networks of many members, with all their parameters in one tensor."""

import copy
import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_boost.learners.table_net.encoding import MemberCodes
from torch_boost.models.linear import restored_layer
from torch_boost.models.table_encoder import Encoded, TableEncoder
from torch_boost.models.table_net import TableNetwork

HIDDEN_UNITS = (128, 64)
N_WAVES = 4  # for each ranked column
EMBEDDING_SIZE = 6

START_FREQUENCY = 0.5  # the standard deviation; waves that begin fast fit noise
WAVE_AMPLITUDE = 0.7
LOG_COUNT_SCALE = 0.3  # of the first number of an embedding, which begins as its category's log count

# Adam moves every parameter by about the learning rate. These are multiples of that.
FREQUENCY_RATE = 20.0
SCALE_RATE = 2.0
EMBEDDING_RATE = 0.4
FREQUENT_ROWS = 1000  # a category with fewer learns more slowly, or the network would memorise its rows


class _Trace(NamedTuple):
    """What the backward pass needs of the forward one."""

    angles: Tensor  # [members, waves, ranked columns, rows]
    codes: Tensor  # [members, categorical columns * rows], as each member reads them
    inputs: list[Tensor]  # of each layer
    sums: list[Tensor]  # of each hidden layer, before its activation
    outputs: Tensor


class NetworkStack:
    """Computes what a `TableNetwork` for each member would, from `parameters` [members, parameters].

    Values are [members, units, rows]. With one flat tensor, the optimizer, the running mean and keeping the best epoch
    are one operation each. All but the hidden layers' parameters are changes to starting values, to which weight decay
    pulls them back.
    """

    def __init__(
        self,
        encoder: TableEncoder,
        member_codes: Sequence[MemberCodes],
        start_scores: Tensor,
        generators: Sequence[torch.Generator],
    ) -> None:
        """`start_scores` [members, outputs] is each member's best constant."""
        codes = MemberCodes(*map(torch.stack, zip(*member_codes, strict=True)))
        self._encoder = encoder
        self._read_as = codes.read_as
        self._generators = generators
        self._start_scores = start_scores.float()[:, :, None]
        self._n_numbers = encoder.n_numbers
        self._n_ranked = len(encoder.ranked_columns)
        self._n_waves = N_WAVES * self._n_ranked

        n_inputs = self._n_numbers + self._n_waves + EMBEDDING_SIZE * len(encoder.categorical_columns)
        self._shapes: dict[str, tuple[int, ...]] = {
            "frequencies": (N_WAVES, self._n_ranked, 1),
            "phases": (N_WAVES, self._n_ranked, 1),
            "embeddings": (EMBEDDING_SIZE, encoder.n_codes),
            "scales": (1, n_inputs),
        }
        widths = (n_inputs, *HIDDEN_UNITS, start_scores.shape[1])
        for layer in range(3):
            self._shapes[f"weight_{layer}"] = (widths[layer + 1], widths[layer])
            self._shapes[f"bias_{layer}"] = (widths[layer + 1], 1)
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]

        self._start_frequencies = START_FREQUENCY * self._normal(*self._shapes["frequencies"])
        self._start_phases = math.pi * self._normal(*self._shapes["phases"])
        self._start_embeddings = self._start_scores.new_zeros((len(generators), *self._shapes["embeddings"]))
        self._start_embeddings[:, 0] = LOG_COUNT_SCALE * codes.log_counts
        self._embedding_rates = EMBEDDING_RATE * (codes.counts / (codes.counts + FREQUENT_ROWS)).sqrt().float()[:, None]

        # Without this, a step would move the units of a wide table much further.
        self._input_gain = min(1.0, math.sqrt(HIDDEN_UNITS[0] / max(1, n_inputs)))
        self._start_scales = self._start_scores.new_full((n_inputs,), self._input_gain)
        self._start_scales[self._n_numbers : self._n_numbers + self._n_waves] *= WAVE_AMPLITUDE

    def initial_parameters(self) -> Tensor:
        """Return random hidden layers, and zeros elsewhere: each member starts as its best constant."""
        parameters = self._start_scores.new_zeros((len(self._generators), sum(self._sizes)))
        named = self._named(parameters)
        for name, gain in (("weight_0", self._input_gain), ("weight_1", 1.0)):
            n_units, n_inputs = self._shapes[name]
            named[name].copy_(self._normal(n_units, n_inputs) / (gain * math.sqrt(max(1, n_inputs))))
        return parameters

    def outputs(self, parameters: Tensor, inputs: Encoded, masks: Sequence[Tensor] = ()) -> Tensor:
        """Return the raw scores [members, outputs, rows]. `masks` are the hidden layers' dropout, if any."""
        return self._forward(self._effective(self._named(parameters)), inputs, masks).outputs

    def gradient(
        self, parameters: Tensor, inputs: Encoded, masks: Sequence[Tensor], loss_slopes: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the gradient of the loss whose derivative by the outputs is `loss_slopes(outputs)`.

        Unlike autograd, this works in place, and skips the inputs that have no parameters.
        """
        named = self._named(parameters)
        used = self._effective(named)
        trace = self._forward(used, inputs, masks)

        gradient = {}
        slopes = loss_slopes(trace.outputs)
        for layer in (2, 1, 0):
            gradient[f"weight_{layer}"] = slopes.bmm(trace.inputs[layer].mT)
            gradient[f"bias_{layer}"] = slopes.sum(2)
            if layer > 0:
                slopes = _transposed_times(used[f"weight_{layer}"], slopes)
                if masks:
                    slopes.mul_(masks[layer - 1])
                slopes = torch.ops.aten.hardswish_backward(slopes, trace.sums[layer - 1])
        gradient["scales"] = (gradient["weight_0"] * named["weight_0"]).sum(1).mul_(SCALE_RATE * self._input_gain)
        gradient["weight_0"].mul_(used["scales"])

        slopes = _transposed_times(used["weight_0"][:, :, self._n_numbers :], slopes)
        angle_slopes = trace.angles.cos().mul_(slopes[:, : self._n_waves].view_as(trace.angles))
        gradient["phases"] = angle_slopes.sum(3)
        gradient["frequencies"] = angle_slopes.mul_(self._normal_scores(inputs)).sum(3).mul_(FREQUENCY_RATE)

        codes = trace.codes
        embedding_slopes = slopes[:, self._n_waves :].reshape(codes.shape[0], EMBEDDING_SIZE, codes.shape[1])
        totals = summed_by_code(embedding_slopes, codes, self._shapes["embeddings"][1], by_sorting=not codes.is_cpu)
        gradient["embeddings"] = totals.mul_(self._embedding_rates)
        return torch.cat([gradient[name].flatten(1) for name in self._shapes], 1)

    def networks(self, parameters: Tensor) -> list[TableNetwork]:
        """Return each member's network."""
        used = self._effective(self._named(parameters))
        networks = []
        for member in range(len(parameters)):
            own = {name: values[member].double() for name, values in used.items()}
            layers = [
                restored_layer(own[f"weight_{layer}"], own[f"bias_{layer}"].flatten(), trainable=True)
                for layer in range(3)
            ]
            frequencies = own["frequencies"].squeeze(2)
            phases = own["phases"].squeeze(2)
            embeddings = own["embeddings"].T[self._read_as[member]].contiguous()
            networks.append(TableNetwork(copy.deepcopy(self._encoder), frequencies, phases, embeddings, layers))
        return networks

    def _forward(self, used: dict[str, Tensor], inputs: Encoded, masks: Sequence[Tensor]) -> _Trace:
        n_members, n_categorical, n_rows = inputs.codes.shape
        angles = torch.addcmul(used["phases"], self._normal_scores(inputs), used["frequencies"])
        codes = self._read_as.gather(1, inputs.codes.flatten(1))
        embedded = used["embeddings"].gather(2, codes[:, None].expand(-1, EMBEDDING_SIZE, -1))
        embedded = embedded.view(n_members, EMBEDDING_SIZE * n_categorical, n_rows)

        layer_inputs = [torch.cat([inputs.numbers, angles.sin().flatten(1, 2), embedded], 1)]
        sums = []
        for layer in range(2):
            sums.append(used[f"weight_{layer}"].bmm(layer_inputs[layer]).add_(used[f"bias_{layer}"]))
            units = nn.functional.hardswish(sums[layer])  # shaped like SiLU, at a fifth of its cost
            layer_inputs.append(units.mul_(masks[layer]) if masks else units)
        outputs = torch.baddbmm(used["bias_2"], used["weight_2"], layer_inputs[2])
        return _Trace(angles, codes, layer_inputs, sums, outputs)

    def _normal_scores(self, inputs: Encoded) -> Tensor:
        """Return those of the ranked columns [members, 1, ranked columns, rows]."""
        return inputs.numbers[:, None, self._n_numbers - self._n_ranked :]

    def _named(self, parameters: Tensor) -> dict[str, Tensor]:
        n_members = len(parameters)
        parts = zip(self._shapes.items(), parameters.split(self._sizes, 1), strict=True)
        return {name: part.view(n_members, *shape) for (name, shape), part in parts}

    def _effective(self, named: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the values that the layers use. The inputs' learned scales are folded into the first weight."""
        scales = self._start_scales.add(named["scales"], alpha=SCALE_RATE * self._input_gain)
        return named | {
            "frequencies": self._start_frequencies.add(named["frequencies"], alpha=FREQUENCY_RATE),
            "phases": self._start_phases + named["phases"],
            "embeddings": self._start_embeddings.addcmul(self._embedding_rates, named["embeddings"]),
            "scales": scales,
            "weight_0": named["weight_0"] * scales,
            "bias_2": self._start_scores + named["bias_2"],
        }

    def _normal(self, *shape: int) -> Tensor:
        """Return draws [members, *shape], each member's from its own generator."""
        draws = [torch.randn(shape, generator=each, dtype=torch.float32, device="cpu") for each in self._generators]
        return torch.stack(draws).to(self._start_scores.device)


def _transposed_times(weight: Tensor, slopes: Tensor) -> Tensor:
    if weight.shape[1] == 1:  # an outer product, at which `bmm` takes ten times as long
        return weight.mT * slopes
    return weight.mT.bmm(slopes)


def summed_by_code(values: Tensor, codes: Tensor, n_codes: int, by_sorting: bool) -> Tensor:
    """Sum `values` [members, size, cells] by their `codes` [members, cells], into [members, size, n_codes].

    On CUDA, only a sum `by_sorting` has a fixed order, which a seeded fit needs in order to repeat.
    """
    totals = values.new_zeros((*values.shape[:2], n_codes))
    if not by_sorting:
        return totals.scatter_add_(2, codes[:, None].expand_as(values), values)
    members = torch.arange(len(codes), device=codes.device)[:, None]
    return totals.mT.index_put((members, codes), values.mT, accumulate=True).mT


class DropoutMasks:
    """Masks as windows on one long draw for each member, since drawing them afresh would take half of a step."""

    def __init__(self, rate: float, n_rows: int, generators: Sequence[torch.Generator], device: torch.device) -> None:
        self._n_rows = n_rows
        self._n_starts = max(HIDDEN_UNITS) * n_rows
        size = 2 * self._n_starts
        draws = [torch.rand(size, generator=each, dtype=torch.float32, device="cpu") for each in generators]
        self._factors = ((torch.stack(draws) >= rate).float() / (1 - rate)).to(device)
        self._starts = random.Random(0)

    def draw(self) -> list[Tensor]:
        """Return a mask [members, units, rows] for each hidden layer."""
        masks = []
        for n_units in HIDDEN_UNITS:
            window = self._factors.narrow(1, self._starts.randrange(self._n_starts), n_units * self._n_rows)
            masks.append(window.view(-1, n_units, self._n_rows))
        return masks
