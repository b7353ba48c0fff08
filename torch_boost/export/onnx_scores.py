"""A model's scores as ONNX operators: its trees, its offsets, its link, and the way that its members are combined."""

from functools import partial, reduce

import numpy as np
from torch import distributions

from torch_boost.export.onnx_graph import Graph, Value
from torch_boost.export.onnx_trees import each_round, sum_of_rounds
from torch_boost.models.adaboost import BoostedClasses, BoostedValues
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend
from torch_boost.models.combiners import WeightedSum
from torch_boost.models.ensemble import Ensemble, ModelList
from torch_boost.models.families import Family
from torch_boost.models.gradient_boosting import GradientBoosted
from torch_boost.models.trees import Trees

_SYMMETRIC_FAMILIES = (distributions.Laplace, distributions.Normal, distributions.StudentT)


class NoOperatorError(ValueError):
    """A part of the model cannot be written with the tree operator. The message names that part."""


def scores(graph: Graph, model: Model) -> Value:
    """Return what `model.scores` does [rows, outputs]."""
    if isinstance(model, Trees):
        return sum_of_rounds(graph, model)
    if isinstance(model, ModelList):
        return _total(graph, _rounds(graph, model))
    if isinstance(model, BoostedValues):
        return _weighted_median(graph, model)
    if isinstance(model, BoostedClasses):
        return _vote_probabilities(graph, model, scores(graph, model.ensemble))
    if isinstance(model, GradientBoosted):
        return _gradient_link(graph, model, _with_offsets(graph, model, model.ensemble))

    members = None if model.has_link else model.uniform_members()
    if isinstance(members, Ensemble):  # divided last, as in the model, so that equal votes tie
        return graph.op("Div", scores(graph, members), float(members.shape[0]))
    if isinstance(model, Blend):
        return _blend(graph, model)
    raise NoOperatorError("a net, a third-party member, or a frozen one with other classes or categories")


def predicted_class(graph: Graph, probabilities: Value) -> Value:
    """Return the index of each row's most probable class [rows]; of equals, the first."""
    return graph.op("ArgMax", probabilities, axis=1, keepdims=0)


def _total(graph: Graph, terms: list[Value]) -> Value:
    return reduce(partial(graph.op, "Add"), terms)


def _with_offsets(graph: Graph, model: Model, trees: Trees) -> Value:
    """Return the raw scores of a `model` whose `trees` add up to those, but for its offset columns."""
    terms = [sum_of_rounds(graph, trees)]
    for position, weight in model.offset_weights().items():
        terms.append(graph.op("Mul", graph.column(position), weight.numpy(force=True)))
    return _total(graph, terms)


def _rounds(graph: Graph, models: ModelList) -> list[Value]:
    """Return what each round adds [rows, members * outputs]."""
    if not models.shape[0]:
        raise NoOperatorError("no rounds")
    outputs = []
    for model, votes in zip(models.singles(), models.leaf_values.flatten(0, 1).numpy(force=True), strict=True):
        output = scores(graph, model)
        outputs.append(graph.op("Gather", votes, predicted_class(graph, output)) if len(votes) else output)
    n_members = models.shape[1]
    firsts = range(0, len(outputs), n_members)
    return [graph.op("Concat", *outputs[first : first + n_members], axis=1) for first in firsts]


def _blend(graph: Graph, blend: Blend) -> Value:
    combiner = blend.combiner
    if not isinstance(combiner, WeightedSum):
        raise NoOperatorError("a gate or a final estimator")

    if blend.has_link:
        trees = blend.additive_terms()
        if not isinstance(trees, Trees):
            raise NoOperatorError("a member that is not boosted trees, in a mean of logits")
        return _link(graph, blend.link_name, _with_offsets(graph, blend, trees))

    members = blend.submodels()
    terms = []
    for index in combiner.uses(len(members)):
        output = scores(graph, members[index])
        if blend.hard:
            output = graph.op("Gather", np.eye(blend.n_outputs), predicted_class(graph, output))
        terms.append(graph.op("Mul", output, float(combiner.weights[index])))
    total = _total(graph, terms)
    return graph.op("Div", total, float(combiner.weights.sum())) if combiner.mean else total


def _gradient_link(graph: Graph, model: GradientBoosted, raw: Value) -> Value:
    if model.family is not None:
        return _mean(graph, model.family, raw)
    if model.is_multilabel:
        return _sigmoid(graph, raw)
    if model.n_classes == 1:
        return graph.op("Softmax", raw)
    if isinstance(model.quantile, list):
        ascending, _ = _sorted(graph, raw, len(model.quantile))
        return graph.op("Gather", ascending, np.argsort(np.argsort(model.quantile)), axis=1)
    return _link(graph, model.link_name, raw)


def _link(graph: Graph, name: str, raw: Value) -> Value:
    if name == "identity":
        return raw
    if name == "log":
        return graph.op("Exp", raw)
    if name == "softmax":
        return graph.op("Softmax", raw)
    if name == "logit":
        return _sigmoid(graph, graph.op("Mul", raw, [-1.0, 1.0]))
    raise NoOperatorError(f"the link {name!r}")


def _sigmoid(graph: Graph, logits: Value) -> Value:
    """ONNX Runtime's own `Sigmoid` rounds a small probability to 0."""
    return graph.op("Div", 1.0, graph.op("Add", 1.0, graph.op("Exp", graph.op("Neg", logits))))


def _mean(graph: Graph, family: Family, raw: Value) -> Value:
    """Return the mean [rows, 1] of the distributions that the raw scores stand for."""
    kind = family.distribution_class
    first_name = next(iter(family.scores))
    first = graph.op("Gather", raw, [0], axis=1)
    if kind in _SYMMETRIC_FAMILIES:
        return first
    if first_name == "log mean" or kind is distributions.Poisson:
        return graph.op("Exp", first)
    if first_name == "logit mean" or kind is distributions.Bernoulli:
        return _sigmoid(graph, first)
    if kind is distributions.LogNormal:
        variance = graph.op("Exp", graph.op("Mul", graph.op("Gather", raw, [1], axis=1), 2.0))
        return graph.op("Exp", graph.op("Add", first, graph.op("Mul", variance, 0.5)))
    raise NoOperatorError(f"the mean of a {family.name} as its link")


def _vote_probabilities(graph: Graph, model: BoostedClasses, votes: Value) -> Value:
    logits = graph.op("Mul", votes, 2.0)
    if model.n_outputs == 2:
        return _link(graph, "logit", logits)

    if model.ensemble.shape[1] > 1:  # each class was boosted against the rest, so take log(sigmoid(logits))
        tail = graph.op("Exp", graph.op("Neg", graph.op("Abs", logits)))
        logits = graph.op("Sub", graph.op("Min", logits, 0.0), graph.op("Log", graph.op("Add", tail, 1.0)))
    without_dead_classes = graph.op("Add", logits, np.where(model.live.numpy(force=True), 0.0, -np.inf))
    return graph.op("Softmax", without_dead_classes)


def _weighted_median(graph: Graph, model: BoostedValues) -> Value:
    rounds = model.ensemble
    if isinstance(rounds, Trees):
        values = each_round(graph, rounds)
    else:
        assert isinstance(rounds, ModelList)
        values = graph.op("Concat", *_rounds(graph, rounds), axis=1)

    ascending, order = _sorted(graph, values, model.n_stages)
    cumulative = graph.op("CumSum", graph.op("Gather", model.alphas.numpy(force=True), order), 1)
    half = graph.op("Mul", graph.op("Gather", cumulative, [-1], axis=1), 0.5)
    n_below_half = graph.op("ReduceSum", graph.cast(graph.op("Less", cumulative, half), np.int64), [1])
    return graph.op("GatherElements", ascending, n_below_half, axis=1)


def _sorted(graph: Graph, values: Value, n_columns: int) -> list[Value]:
    """Return each row in ascending order, and the columns that its values came from."""
    return graph.op_with_outputs(2, "TopK", values, [n_columns], axis=1, largest=0)
