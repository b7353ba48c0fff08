"""What boosting and bagging remember of their last fit, since `set_params` may change the arguments afterwards."""

from typing import Any, NamedTuple

from sklearn.base import clone

from torch_boost.estimators.storage import argument_state, is_storable


class LastFit(NamedTuple):
    """A warm start goes on with `seed`, and `estimators_` are copies of `template`."""

    seed: int | None  # None for a member of another ensemble
    template: Any

    @classmethod
    def of(cls, seed: int | None, template: Any) -> "LastFit":
        """Return the record, with a copy of `template` that `set_params` cannot reach."""
        return cls(seed, clone(template) if is_storable(template) else template)

    def state(self, current_template: Any, *, pickled: bool) -> dict[str, Any]:
        """Return the stored form. A file has the template only if the arguments have since changed."""
        if pickled:
            return {"seed": self.seed, "template": self.template}
        template = argument_state(self.template)
        if template == argument_state(current_template):
            return {"seed": self.seed}
        return {"seed": self.seed, "template": template}

    @classmethod
    def from_state(cls, state: dict[str, Any], estimator: Any) -> "LastFit":
        """Return what `state` stored for `estimator`."""
        seed = None if state["seed"] is None else int(state["seed"])
        return cls(seed, state["template"] if "template" in state else estimator._template())
