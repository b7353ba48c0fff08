"""Boosted rounds as a model: AdaBoost's vote or median, or gradient boosting's sum of trees."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import pad

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, in_chunks, require, require_tensor
from torch_boost.models.ensemble import Constant, Ensemble, ModelList
from torch_boost.models.families import Family, is_torch_family
from torch_boost.models.history import AdaBoostHistory, GradientHistory, History
from torch_boost.models.median import running_medians, weighted_median
from torch_boost.models.offset import OffsetColumn, OffsetTrees, n_unshifted, stored_offset
from torch_boost.models.trees import Trees

STOP_REASONS = ("n_estimators", "early_stopping", "callback", "time_limit", "perfect", "chance")
LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")
LIKELIHOOD = "negative_log_likelihood"  # the variant of a model that has a family


class Boosted(Model):
    """Each round's outputs are added to a *raw* score, and `link` turns that into the model's scores."""

    stage_name = "round"

    def __init__(self, history: History, variant: str, stop_reason: str) -> None:
        """`variant` is the algorithm or the loss."""
        super().__init__()
        require(isinstance(variant, str) and stop_reason in STOP_REASONS, "boosting's variant or stop is unknown")
        self.history = history
        self.ensemble = history.ensemble
        self.variant = variant
        self.stop_reason = stop_reason

    def link(self, raw: Tensor) -> Tensor:
        """Return the scores [rows, outputs] that a raw score stands for."""
        raise NotImplementedError

    @property
    def has_link(self) -> bool:
        return True

    @property
    def device(self) -> torch.device:
        return self.ensemble.device  # which a user may move by itself

    def raw_model(self) -> Model:
        """Return the module that gives the sum of the rounds."""
        return self.ensemble

    def scores(self, X: Input) -> Tensor:
        return self.link(self.ensemble.scores(X))

    def staged_raw(self, X: Input, first: int = 0, raw: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the raw score after each round from number `first` on, given `raw`, the one before that."""
        later_rounds = self.ensemble.part(first, self.n_stages) if first else self.ensemble
        for outputs in later_rounds.round_outputs(X):
            raw = outputs if raw is None else raw + outputs
            yield raw

    @property
    def n_stages(self) -> int:
        return len(self.history)

    def stages(self, X: Input) -> Iterator[Tensor]:
        return map(self.link, self.staged_raw(X))

    def records(self) -> dict[str, Tensor]:
        return self.history.records()

    def learners(self) -> list[Model]:
        """Return each learner as it was fitted, round by round."""
        return self.ensemble.singles()

    def importances(self) -> Tensor | None:
        return self.history.importances()

    def readers(self) -> list[Model]:
        return [self.ensemble]

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "history": self.history.state(),
            "variant": self.variant,
            "stop_reason": self.stop_reason,
        }


class BoostedClasses(Boosted, kind="boosted_classes"):
    """AdaBoost's weighted vote. A class that had no weight in training has the probability zero."""

    history: AdaBoostHistory
    live: Tensor  # [classes], bool: whether the class had weight in training

    def __init__(self, history: AdaBoostHistory, variant: str, stop_reason: str, live: Tensor) -> None:
        super().__init__(history, variant, stop_reason)
        self.register_buffer("live", live)

    @property
    def n_outputs(self) -> int:
        return len(self.live)

    def first(self, n_stages: int) -> "BoostedClasses":
        return BoostedClasses(self.history.part(n_stages), self.variant, self.stop_reason, self.live)

    def additive_terms(self) -> Ensemble | None:
        return self.ensemble.additive_terms()

    def learners(self) -> list[Model]:
        return self.ensemble.learners(self.history.leaf_weights[:, : self.n_outputs])

    def is_constant(self) -> bool:
        """Say whether no learner's vote depends on the row."""
        if isinstance(self.ensemble, ModelList):
            return all(isinstance(model, Constant) for model in self.ensemble.singles())
        return not self.history.importances().any()  # type: ignore[union-attr]

    def link(self, votes: Tensor) -> Tensor:
        """Return the class probabilities [rows, classes] of the summed `votes` [rows, 1 or classes]."""
        if len(self.live) == 1:
            return torch.ones_like(votes)
        if votes.shape[1] == 1:
            return (2 * torch.cat([-votes, votes], 1)).sigmoid()

        logits = 2 * votes
        if self.ensemble.shape[1] > 1:  # each class was boosted against the rest
            logits = logits.clamp(max=0) - (-logits.abs()).exp().log1p()  # log(sigmoid(logits))
        return logits.where(self.live.to(votes.device), -torch.inf).softmax(1)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "live": self.live}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BoostedClasses":
        history = AdaBoostHistory.from_state(state["history"])
        live = state["live"]
        require_tensor(live, "live", torch.bool, None)

        n_votes = len(live) if len(live) > 2 else 1
        n_members = history.ensemble.shape[1]
        n_learner_classes = 2 if n_members > 1 else max(2, len(live))
        votes_match = history.ensemble.n_outputs == n_votes and n_members in (1, n_votes)
        leaves_match = history.leaf_weights.shape[1] == n_learner_classes
        require(votes_match and leaves_match and live.any(), "the classes do not match the votes")
        require((4 * history.ensemble.leaf_values.abs().sum()).isfinite(), "the votes are too large to add up")
        return cls(history, state["variant"], state["stop_reason"], live)


class BoostedValues(Boosted, kind="boosted_values"):
    """AdaBoost.R2's weighted median of the rounds' predictions, which is also the raw score."""

    history: AdaBoostHistory
    alphas: Tensor  # [rounds]

    def __init__(self, history: AdaBoostHistory, variant: str, stop_reason: str) -> None:
        super().__init__(history, variant, stop_reason)
        self.register_buffer("alphas", history.alphas[:, 0].to(self.ensemble.device))

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def row_width(self) -> int:
        return 5 * len(self.alphas)

    def scores(self, X: Input) -> Tensor:
        return weighted_median(self.ensemble.each(X)[..., 0], self.alphas)

    def link(self, raw: Tensor) -> Tensor:
        return raw

    def staged_raw(self, X: Input, first: int = 0, raw: Tensor | None = None) -> Iterator[Tensor]:
        predictions = torch.cat(list(self.ensemble.round_outputs(X)), 1)
        yield from running_medians(predictions, self.alphas, first)

    def state(self) -> dict[str, Any]:
        state = super().state()
        state["history"]["alphas"] = self.alphas[:, None]  # which `load_state_dict` may have replaced
        return state

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "BoostedValues":
        history = AdaBoostHistory.from_state(state["history"])
        require(len(history) and history.ensemble.n_outputs == 1, "a regressor needs one value from each round")
        require((history.alphas > 0).all(), "a vote is not positive")
        return cls(history, state["variant"], state["stop_reason"])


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
        return self.on(X, predicted_labels) if self.is_multilabel else super().choices(X)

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
