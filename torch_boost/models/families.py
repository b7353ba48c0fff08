"""A family of `torch.distributions` as a link: how a row's raw scores become the parameters of its distribution."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints, transform_to

# The only classes that a model file, a config or a flag can name.
TORCH_FAMILIES: dict[str, type[Distribution]] = {
    family.__name__: family
    for family in (
        distributions.Bernoulli,
        distributions.Beta,
        distributions.Chi2,
        distributions.ContinuousBernoulli,
        distributions.Exponential,
        distributions.Gamma,
        distributions.Geometric,
        distributions.Gumbel,
        distributions.HalfNormal,
        distributions.InverseGamma,
        distributions.Kumaraswamy,
        distributions.Laplace,
        distributions.LogNormal,
        distributions.NegativeBinomial,
        distributions.Normal,
        distributions.Poisson,
        distributions.StudentT,
        distributions.VonMises,
        distributions.Weibull,
    )
}
TRIAL_SCORES = (-2.0, 0.5, 2.0)  # at which a family is tried before any fit


class Role(Enum):
    """What a raw score measures, which decides where it starts and how far it may step."""

    LOCATION = auto()  # in the unit of y, or of log y
    LOG_SIZE = auto()  # the logarithm of the size of y
    LOG_SPREAD = auto()  # the logarithm of the spread around a location
    SHAPE = auto()  # has no unit
    TAIL = auto()  # a shape of the noise alone, about which the targets as a whole say little


class Parametrisation(NamedTuple):
    """The raw scores by name, and the function from those to the arguments of a family's constructor."""

    scores: dict[str, Role]
    arguments: Callable[..., dict[str, Tensor]]


# Each raw score has trees of its own, so no two should have to move together, as a gamma's concentration and rate
# must to change its spread. These families are therefore fitted by their mean, which is kept finite.
_BY_MEAN: dict[type, Parametrisation] = {
    distributions.Beta: Parametrisation(
        {"logit mean": Role.SHAPE, "log precision": Role.SHAPE},
        lambda mean, precision: {
            "concentration1": mean.sigmoid() * precision.exp(),
            "concentration0": (-mean).sigmoid() * precision.exp(),
        },
    ),
    distributions.Exponential: Parametrisation({"log mean": Role.LOG_SIZE}, lambda mean: {"rate": (-mean).exp()}),
    distributions.Gamma: Parametrisation(
        {"log mean": Role.LOG_SIZE, "log concentration": Role.SHAPE},
        lambda mean, shape: {"concentration": shape.exp(), "rate": (shape - mean).exp()},
    ),
    distributions.Geometric: Parametrisation({"log mean": Role.LOG_SIZE}, lambda mean: {"logits": -mean}),
    distributions.InverseGamma: Parametrisation(
        {"log harmonic mean": Role.LOG_SIZE, "log (concentration - 1)": Role.SHAPE},
        lambda mean, shape: {"concentration": 1 + shape.exp(), "rate": mean.exp() * (1 + shape.exp())},
    ),
    distributions.NegativeBinomial: Parametrisation(
        {"log mean": Role.LOG_SIZE, "log total_count": Role.SHAPE},
        lambda mean, count: {"total_count": count.exp(), "logits": mean - count},
    ),
    distributions.StudentT: Parametrisation(
        {"loc": Role.LOCATION, "log scale": Role.LOG_SPREAD, "log (df - 1)": Role.TAIL},
        lambda loc, scale, df: {"df": 1 + df.exp(), "loc": loc, "scale": scale.exp()},
    ),
}


def is_family(value: Any) -> bool:
    """Say whether `value` is a class of distributions."""
    return isinstance(value, type) and issubclass(value, Distribution)


def is_torch_family(value: Any) -> bool:
    """Say whether `value` is one of the `TORCH_FAMILIES`, and so can be stored by name."""
    return is_family(value) and TORCH_FAMILIES.get(value.__name__) is value


class Family:
    """A class of distributions over one number, with a raw score for each of its parameters."""

    def __init__(self, distribution_class: type[Distribution]) -> None:
        """Raise a ValueError that says why, if boosting cannot fit the class."""
        self.distribution_class = distribution_class
        self.name = distribution_class.__name__
        self.scores, self._arguments = _BY_MEAN.get(distribution_class) or _by_constraints(distribution_class)
        # The parameters are in range by construction, and checking them would wait for the device.
        takes_flag = "validate_args" in signature(distribution_class).parameters
        self._options: dict[str, Any] = {"validate_args": False} if takes_flag else {}

        trial = self._trial_distribution()
        _check_usable(trial, self.name)
        self.support: Any = trial.support

    def __len__(self) -> int:
        return len(self.scores)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and other.distribution_class is self.distribution_class

    def __hash__(self) -> int:
        return hash(self.distribution_class)

    def __reduce__(self) -> tuple[Any, ...]:
        return Family, (self.distribution_class,)

    def __call__(self, raw: Tensor) -> Distribution:
        """Return the distributions that `raw` stands for, whose axis 1 holds the raw scores."""
        arguments: dict[str, Any] = self._arguments(*raw.unbind(1))
        return self.distribution_class(**arguments, **self._options)

    def mean(self, raw: Tensor) -> Tensor:
        """Return the means of those distributions."""
        if self.distribution_class is distributions.StudentT:  # whose constructor reads values, and so cannot export
            return raw[:, 0]
        return self(raw).mean

    def _trial_distribution(self) -> Distribution:
        scores = torch.tensor(TRIAL_SCORES, dtype=torch.float64, device="cpu")
        return self(scores[:, None].expand(-1, len(self)))

    def excluded_bounds(self) -> list[float]:
        """Return the ends of the support at which the density can be zero or infinite, such as a gamma's 0."""
        trial = self._trial_distribution()
        bounds = [getattr(self.support, name, None) for name in ("lower_bound", "upper_bound")]
        return [
            float(bound)
            for bound in bounds
            if bound is not None and not trial.log_prob(torch.full_like(trial.mean, bound)).isfinite().all()
        ]

    def state(self) -> str | type[Distribution]:
        """Return the name of one of torch's families. Any other is its class, which only a pickle can hold."""
        return self.name if is_torch_family(self.distribution_class) else self.distribution_class

    @classmethod
    def from_state(cls, state: Any) -> "Family":
        if is_family(state):
            return cls(state)
        if not isinstance(state, str) or state not in TORCH_FAMILIES:
            raise ValueError(f"it names the distribution {state!r}, which this release does not have")
        return cls(TORCH_FAMILIES[state])


def _by_constraints(family: type[Distribution]) -> Parametrisation:
    """Give each parameter a raw score, which torch's own transform takes into the parameter's range."""
    ranges = _parameter_ranges(family)
    scores: dict[str, Role] = {}
    for name, allowed in ranges.items():
        is_positive = hasattr(allowed, "lower_bound") and not hasattr(allowed, "upper_bound")
        if allowed is constraints.real:
            scores[name] = Role.SHAPE if scores or name == "logits" else Role.LOCATION
        elif not is_positive:
            scores[f"unconstrained {name}"] = Role.SHAPE
        elif not scores:
            scores[f"log {name}"] = Role.LOG_SIZE
        else:
            follows_location = list(scores.values()) == [Role.LOCATION]
            scores[f"log {name}"] = Role.LOG_SPREAD if follows_location else Role.SHAPE
    return Parametrisation(scores, partial(_transformed, {name: transform_to(ranges[name]) for name in ranges}))


def _transformed(transforms: dict[str, Any], *raw: Tensor) -> dict[str, Tensor]:
    return {name: transform(score) for (name, transform), score in zip(transforms.items(), raw, strict=True)}


def _parameter_ranges(family: type[Distribution]) -> dict[str, Any]:
    """Return the constraint of each parameter that is fitted: any location, then any `scale`, then the others."""
    name = family.__name__
    declared: Any = family.arg_constraints
    if not isinstance(declared, dict) or not declared:
        raise _unusable(name, "its arg_constraints give no fixed range for its parameters")

    ranges = {}
    for argument in signature(family).parameters.values():
        is_optional = argument.default is not Parameter.empty or argument.kind in (
            argument.VAR_KEYWORD,
            argument.VAR_POSITIONAL,
        )
        if argument.name in declared:
            ranges[argument.name] = declared[argument.name]
        elif not is_optional:
            raise _unusable(name, f"its argument {argument.name} has no range in arg_constraints")
    if "logits" in ranges:  # two ways to give one parameter
        ranges.pop("probs", None)
    if not ranges:
        raise _unusable(name, "its constructor names none of the parameters in its arg_constraints")

    for parameter, allowed in ranges.items():
        if constraints.is_dependent(allowed):
            raise _unusable(name, f"the range of its {parameter} depends on other parameters")
        if allowed.is_discrete or allowed.event_dim:
            raise _unusable(name, f"its {parameter} is not one real number")
    unbounded = [parameter for parameter in ranges if ranges[parameter] is constraints.real and parameter != "logits"]
    locations = ["loc"] if "loc" in ranges else unbounded[:1]
    return {parameter: ranges[parameter] for parameter in (*locations, "scale") if parameter in ranges} | ranges


def _check_usable(trial: Distribution, name: str) -> None:
    if trial.event_shape or trial.batch_shape != (len(TRIAL_SCORES),):
        raise _unusable(name, "it is not a distribution over one number")
    try:
        support = trial.support
        mean = trial.mean
    except NotImplementedError as error:
        raise _unusable(name, "it does not define both its support and its mean") from error
    if any(isinstance(bound, Tensor) for bound in vars(support).values()):
        raise _unusable(name, "its support moves with its parameters, so a new row could have no likelihood")
    if not mean.isfinite().all():
        raise _unusable(
            name, "it can lack the mean that predict gives. StudentT and LogNormal have heavy tails and a mean"
        )


def _unusable(name: str, cause: str) -> ValueError:
    return ValueError(
        f"{name} cannot be the loss: {cause}. Choose another family, or pass a function loss(raw, y) with n_outputs."
    )
