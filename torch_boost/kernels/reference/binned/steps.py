"""The work on a binned tree's nodes, in plain torch: their sums, scales and values."""

import torch
from torch import Tensor

from torch_boost.kernels import trees
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.binned import BinnedProblem, RowPasses, joined_histograms, joined_measures
from torch_boost.kernels.levels.constraints import newton_step
from torch_boost.kernels.levels.nodes import NodeTable, as_slice
from torch_boost.kernels.reference.binned.search import HistogramSearch
from torch_boost.kernels.trees import COUNT, GRADIENT, N_LANES, SIZE, WEIGHT, TreeArrays

CELLS_AT_ONCE = {"cpu": 2**17}  # of the histograms that are searched together; more would fall out of the cache
DEVICE_CELLS_AT_ONCE = 2**22


class TorchSteps:
    """`NodeSteps`. They are many small operations that keep no new tensor, which inference mode makes cheaper."""

    unread_levels = 0

    def __init__(self, problem: BinnedProblem) -> None:
        self._params = problem.params
        self._sample = problem.sample
        self._search = HistogramSearch(problem)
        n_cells = CELLS_AT_ONCE.get(problem.table.codes.device.type, DEVICE_CELLS_AT_ONCE)
        self._nodes_at_once = max(1, n_cells // problem.columns.n_cells)

    @torch.inference_mode()
    def open_children(self, nodes: NodeTable, parents: Tensor, new: range, first_kept: int) -> None:
        nodes.open_children(parents, new)
        ints = nodes.ints[as_slice(new)]
        floats = nodes.floats[as_slice(new)]
        total = ints[:, records.TOTAL :][:, :N_LANES]
        left = ints[::2, records.LEFT :][:, :N_LANES]
        total[1::2] -= left
        total[::2] = left
        if self._params.monotone:
            nodes.narrow_limits(new, self._values(floats, *_inherited_sums(ints, floats)))

        count = total[:, COUNT]
        has_light_weights = total[:, WEIGHT] < floats[:, records.MIN_MEAN_WEIGHT] * count
        is_light = has_light_weights | (total[:, SIZE] < floats[:, records.MIN_MEAN_SIZE] * count)
        ints[:, records.IS_LIGHT] = is_light

        # The larger of two siblings subtracts, if both have their parent's scale and its histogram is still there.
        is_searched = self._may_split(ints).view(-1, 2)
        left_is_larger = count[::2] > count[1::2]
        can_subtract = ~is_light.view(-1, 2).any(1) & (parents >= first_kept)
        subtracts = is_searched & torch.stack([left_is_larger, ~left_is_larger], 1) & can_subtract[:, None]
        source = torch.where(is_searched | subtracts.flip(1), records.SUMMED, records.NO_HISTOGRAM)
        ints[:, records.SOURCE] = source.masked_fill(subtracts, records.SUBTRACTED).flatten()

    def _may_split(self, ints: Tensor) -> Tensor:
        member = ints[:, records.MEMBER]
        count = ints[:, records.TOTAL + COUNT]
        has_rows = (count >= self._sample.min_split[member]) & (count // 2 >= self._sample.min_leaf[member])
        return has_rows & (ints[:, records.DEPTH] < self._params.max_depth)

    @torch.inference_mode()
    def weigh(self, nodes: NodeTable, new: range, measures: Tensor) -> None:
        ints = nodes.ints[as_slice(new)]
        floats = nodes.floats[as_slice(new)]
        gradient, weight = _inherited_sums(ints, floats)
        light = ints[:, records.IS_LIGHT].nonzero()[:, 0]
        if len(light):
            measured = joined_measures(measures[:, light])
            ints[light], floats[light] = self._rescaled(ints[light], floats[light], measured)
            weight[light] = measured[:, 1]
            gradient[light] = measured[:, 2]
        floats[:, records.WEIGHT] = weight
        nodes.value[as_slice(new), 0] = self._values(floats, gradient, weight)

    def _values(self, floats: Tensor, gradient: Tensor, weight: Tensor) -> Tensor:
        limits = floats[:, records.LOWER_BOUND : records.UPPER_BOUND + 1].T
        return newton_step(gradient, weight + self._params.l2, self._params.l1, limits)

    def _rescaled(self, ints: Tensor, floats: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
        """Return the records of light nodes, with the scales that `kernels.trees` gives them."""
        count, weight, _, size, max_weight, max_gradient = measured.T
        count_bits = torch.frexp(count).exponent.long().clamp(1, trees.MAX_COUNT_BITS)
        size_shift = 63 - 2 * count_bits - trees.SIZE_BITS
        max_rows = 1 << count_bits
        weight_unit = _power_of_two_above(weight.minimum(max_weight * max_rows)) / (1 << (size_shift + count_bits))
        gradient_unit = _power_of_two_above(size.minimum(max_gradient * max_rows)) / (1 << (63 - count_bits))
        has_gradient = size > trees.MIN_SIZE
        gradient_factor = (1 / gradient_unit).where(has_gradient, 0.0)

        ints[:, records.TOTAL + COUNT] = count.long()
        ints[:, records.SIZE_SHIFT] = size_shift
        floats[:, records.SIZE] = size
        floats[:, records.GRADIENT_UNIT] = gradient_unit.where(has_gradient, 1.0)
        floats[:, records.GRADIENT_FACTOR] = gradient_factor
        floats[:, records.WEIGHT_UNIT] = weight_unit
        floats[:, records.CURVATURE] = weight + self._params.l2
        floats[:, records.MIN_MEAN_WEIGHT] = trees.LIGHT * weight / weight_unit / count
        floats[:, records.MIN_MEAN_SIZE] = trees.LIGHT * size * gradient_factor / (1 << size_shift) / count
        return ints, floats

    @torch.inference_mode()
    def search(self, nodes: NodeTable, new: range, summed: Tensor, kept: Tensor) -> None:
        ints = nodes.ints[as_slice(new)]
        sums = joined_histograms(summed)
        sources = ints[:, [records.SOURCE, records.PARENT]].tolist()
        for index, (source, parent) in enumerate(sources):
            histogram = kept[new[index] % len(kept)]
            if source == records.SUBTRACTED:
                torch.sub(kept[parent % len(kept)], sums[index ^ 1], out=histogram)
            elif source == records.SUMMED:
                histogram.copy_(sums[index])

        nodes.gain[as_slice(new)] = -1.0
        is_searched = self._may_split(ints) & (nodes.floats[as_slice(new), records.GRADIENT_FACTOR] > 0)
        if is_searched.any():
            for numbers in nodes.numbers(new)[is_searched].split(self._nodes_at_once):
                self._search(nodes, numbers, kept.index_select(0, numbers % len(kept)))

    def trees(self, nodes: NodeTable, rows: RowPasses) -> list[TreeArrays]:
        order, index_in_tree = nodes.level_order()
        return nodes.trees(order, nodes.listed_sets(range(len(nodes))), rows.leaves(nodes, index_in_tree))


def _inherited_sums(ints: Tensor, floats: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients and weights that nodes' lanes stand for."""
    gradient = ints[:, records.TOTAL + GRADIENT] * floats[:, records.GRADIENT_UNIT]
    return gradient, ints[:, records.TOTAL + WEIGHT] * floats[:, records.WEIGHT_UNIT]


def _power_of_two_above(amounts: Tensor) -> Tensor:
    bits = (amounts * trees.HEADROOM).view(torch.int64)
    return ((bits | trees.MANTISSA) + 1).view(torch.float64)
