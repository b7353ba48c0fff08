"""Gradient boosting's rounds as a model: a sum of trees, and a link."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import pad

from torch_boost.data.rows import Input
from torch_boost.models.base import Model
from torch_boost.models.boosted import Boosted
from torch_boost.models.checks import require
from torch_boost.models.chunks import in_chunks
from torch_boost.models.families import Family, is_torch_family
from torch_boost.models.history import GradientHistory
from torch_boost.models.offset import OffsetColumn, OffsetTrees, n_unshifted, stored_offset
from torch_boost.models.trees import Trees

LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")
LIKELIHOOD = "negative_log_likelihood"  # the variant of a model that has a family


class GradientBoosted(Boosted, kind="gradient_boosted"):
    """A tree per round and output, whose leaves add up to the raw score. The first round's hold the starting score.

    An output is a class, a label, a target, a quantile or a parameter of a distribution. `variant` is the name of the
    loss, or "torch" for a user's own.
    """

    history: GradientHistory
    ensemble: Trees

    def __init__(
        self,
        history: GradientHistory,
        variant: str,
        stop_reason: str,
        n_classes: int,
        quantile: float | list[float] | None = None,
        tweedie_power: float | None = None,
        *,
        offset: OffsetColumn | None = None,
        needs_offset: bool = False,
        family: Family | None = None,
        n_targets: int | None = None,
    ) -> None:
        """`n_classes` is 0 for regression. `quantile` and `tweedie_power` are None under any loss but their own.

        `needs_offset` says that the fit had an offset beside the table, which the model cannot add by itself.
        `n_targets` is the number of columns in y. By default a classifier has one, and a regressor one for each output.
        """
        super().__init__(history, variant, stop_reason)
        self.n_classes = n_classes
        self.quantile = quantile
        self.tweedie_power = tweedie_power
        self.offset = offset
        self.needs_offset = needs_offset
        self.family = family
        self.n_targets = n_targets or self._usual_n_targets

    @property
    def _usual_n_targets(self) -> int:
        has_one = self.n_classes or self.family is not None or isinstance(self.quantile, list)
        return 1 if has_one else self.ensemble.n_outputs

    @property
    def is_multilabel(self) -> bool:
        """Whether each output is the probability of a label of its own."""
        return self.n_classes > 0 and self.n_targets > 1

    @property
    def predicts_targets(self) -> bool:
        """Whether the outputs can be compared with y, as those of a torch loss with its own `n_outputs` cannot."""
        return self.n_classes > 0 or self.n_targets == self._usual_n_targets

    @property
    def offset_position(self) -> int | None:
        """The column that is added to the raw scores, if one is."""
        return None if self.offset is None else self.offset.position

    def raw_model(self) -> Model:
        return self.ensemble if self.offset is None else OffsetTrees(self.ensemble, self.offset)

    def scores(self, X: Input) -> Tensor:
        return self.link(self._raw_scores(X))

    def _raw_scores(self, X: Input) -> Tensor:
        raw = self.ensemble.scores(X)
        return raw if self.offset is None else raw + self.offset(X)

    def distribution(self, X: Tensor) -> Distribution:
        """Return each row's distribution, with float64 parameters [rows]."""
        return self.checked_family()(in_chunks(X, self.ensemble.row_width, self._raw_scores))

    def checked_family(self) -> Family:
        """Return the family of distributions that was the loss, or raise if none was."""
        if self.family is None:
            raise ValueError(
                f"This model was fitted with the loss {self.variant!r}, so it predicts no distribution. Fit it with a "
                "family, such as loss=torch.distributions.Normal."
            )
        return self.family

    def choices(self, X: Input) -> Tensor:
        return self.chunked_scores(X, predicted_labels) if self.is_multilabel else super().choices(X)

    def staged_raw(self, X: Input, first: int = 0, raw: Tensor | None = None) -> Iterator[Tensor]:
        if raw is None and self.offset is not None:
            raw = self.offset(X)
        return super().staged_raw(X, first, raw)

    @property
    def deviance_power(self) -> float | None:
        """The Tweedie power of the loss, if that is a deviance."""
        return {"poisson": 1.0, "gamma": 2.0}.get(self.variant, self.tweedie_power)

    @property
    def n_outputs(self) -> int:
        if self.family is not None or self.is_multilabel:
            return self.n_targets
        return self.n_classes or self.ensemble.n_outputs

    @property
    def link_name(self) -> str:
        """The link function: "identity", "log", "logit" or "softmax"; or "mean", that of a distribution."""
        if self.family is not None:
            return "mean"
        if self.n_classes > 2:
            return "softmax"
        if self.n_classes:
            return "logit"
        return "log" if self.variant in LOG_LINK_LOSSES else "identity"

    @property
    def has_link(self) -> bool:
        return self.link_name != "identity"

    @property
    def has_several_quantiles(self) -> bool:
        """Whether the outputs are sorted, so that they are no sum of trees."""
        return isinstance(self.quantile, list) and len(self.quantile) > 1

    def link(self, raw: Tensor) -> Tensor:
        if self.family is not None:
            return self.family.mean(raw)[:, None]
        if self.is_multilabel:
            return raw.sigmoid()
        if self.n_classes > 2:
            return raw.softmax(1)
        if self.n_classes == 2:
            return torch.cat([-raw, raw], 1).sigmoid()
        if self.n_classes == 1:
            return torch.ones_like(raw)
        if isinstance(self.quantile, list):  # sorted, so that quantiles never cross
            ranks = [sorted(self.quantile).index(level) for level in self.quantile]
            return raw.sort(1).values[:, ranks]
        return raw.exp() if self.link_name == "log" else raw

    def first(self, n_stages: int) -> "GradientBoosted":
        history = self.history.part(n_stages)
        return GradientBoosted(
            history,
            self.variant,
            self.stop_reason,
            **self._loss_settings(),
            offset=self.offset,
            needs_offset=self.needs_offset,
            family=self.family,
            n_targets=self.n_targets,
        )

    def additive_terms(self) -> Trees | None:
        return None if self.has_several_quantiles else self.ensemble

    def offset_weights(self) -> dict[int, Tensor]:
        if self.offset is None:
            return {}
        return {self.offset.position: pad(self.ensemble.leaf_values.new_ones(1), (0, self.offset.n_unshifted))}

    def check_savable(self) -> None:
        if self.family is not None and not is_torch_family(self.family.distribution_class):
            raise TypeError(
                f"A model file holds no code, so it can name only torch's own distributions, not {self.family.name}. "
                "Use pickle for this model."
            )
        super().check_savable()

    def _loss_settings(self) -> dict[str, Any]:
        settings = {"n_classes": self.n_classes, "quantile": self.quantile, "tweedie_power": self.tweedie_power}
        return {name: value for name, value in settings.items() if value is not None}

    def state(self) -> dict[str, Any]:
        state = super().state() | self._loss_settings()
        if self.offset is not None:
            state["offset_column"] = self.offset.position
        if self.needs_offset:
            state["needs_offset"] = True
        if self.family is not None:
            state["family"] = self.family.state()
        if self.n_targets != self._usual_n_targets:
            state["n_targets"] = self.n_targets
        return state

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "GradientBoosted":
        history = GradientHistory.from_state(state["history"])
        trees = history.ensemble
        require(isinstance(trees, Trees) and len(history), "gradient boosting needs a round of trees")

        n_classes = int(state["n_classes"])
        n_targets = state.get("n_targets")
        if n_targets is not None:
            may_differ = n_classes == 2 or (n_classes == 0 and state["variant"] == "torch")
            require(may_differ and isinstance(n_targets, int) and n_targets > 0, "the targets do not match the loss")

        if n_classes > 2:
            n_outputs = n_classes
        elif n_classes:
            n_outputs = n_targets or 1
        else:
            n_outputs = trees.shape[1]
        require(n_classes >= 0 and trees.shape[1] == trees.n_outputs == n_outputs, "the classes do not match the trees")

        quantile = state.get("quantile")
        if isinstance(quantile, list):
            require(len({float(level) for level in quantile}) == n_outputs, "the quantiles do not match the trees")

        power = state.get("tweedie_power")
        is_tweedie = state["variant"] == "tweedie"
        require(isinstance(power, float) == is_tweedie, "the Tweedie power does not match the loss")

        family = Family.from_state(state["family"]) if "family" in state else None
        require((family is not None) == (state["variant"] == LIKELIHOOD), "the distribution does not match the loss")
        if family is not None:
            require(len(family) == n_outputs and not n_classes, "the distribution does not match the trees")

        offset = None
        if "offset_column" in state:
            assert isinstance(trees, Trees)
            offset = stored_offset(state["offset_column"], trees, n_unshifted(family))
        needs_offset = bool(state.get("needs_offset"))
        return cls(
            history,
            state["variant"],
            state["stop_reason"],
            n_classes,
            quantile,
            power,
            offset=offset,
            needs_offset=needs_offset,
            family=family,
            n_targets=n_targets,
        )


def predicted_labels(probabilities: Tensor) -> Tensor:
    """Return 1 for each label that is more likely than not, and 0 for the others."""
    return (probabilities > 0.5).long()
