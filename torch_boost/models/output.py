"""What `as_module` puts around a model: the output that the user chose, and an imported model's missing values."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from torch_boost.data.conventions import Conventions
from torch_boost.data.rows import Input, numeric
from torch_boost.data.sparse import Matrix
from torch_boost.models.base import Model, output_dtype
from torch_boost.models.blend import Blend


class Output(Model, kind="output"):
    """`output` is "proba", "logits", "predict" or, for the scores of `model` as they are, "raw"."""

    foreign = True
    labels: Tensor  # [classes]: what "predict" gives for each; none for regression

    def __init__(self, model: Model, output: str, labels: Tensor) -> None:
        super().__init__()
        self.model = model
        self.output = output
        self.register_buffer("labels", labels)

    @property
    def n_outputs(self) -> int:
        return self.model.n_outputs

    @property
    def row_width(self) -> int:
        return self.model.row_width

    def scores(self, X: Input) -> Tensor:
        return self.model.scores(X)

    def forward(self, X: Tensor) -> Tensor:
        if self.output == "raw":
            return super().forward(X)
        if not len(self.labels):
            return self.model(X)
        if self.output == "predict":
            return self.labels[self.model.choices(X)]

        probabilities = self.model.chunked_scores(X)
        if self.output == "logits":
            # Without `where`, the gradient at a probability of 0 would be 0 / 0, and spread to every class.
            return probabilities.where(probabilities != 0, 0.0).log().to(output_dtype(X))
        return probabilities.to(output_dtype(X))

    def state(self) -> dict[str, Any]:
        # Only a pickle holds this kind, so the model can bring its own settings, such as `flat`.
        return {"kind": self.kind, "model": self.model, "output": self.output, "labels": self.labels}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        return cls(Model.from_state(state["model"]), state["output"], state["labels"])


class BlendLogits(Model, kind="blend_logits"):
    """The raw score of a blend on logits. As in boosting, that of two classes is the second's log odds."""

    foreign = True  # only a pickle holds it

    def __init__(self, blend: Blend) -> None:
        super().__init__()
        self.blend = blend

    @property
    def n_outputs(self) -> int:
        return 1 if self.blend.n_outputs == 2 else self.blend.n_outputs

    @property
    def row_width(self) -> int:
        return self.blend.row_width

    def scores(self, X: Input) -> Tensor:
        logits = self.blend.logits(X)
        return logits[:, 1:] - logits[:, :1] if self.blend.n_outputs == 2 else logits

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "blend": self.blend}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        return cls(Blend.from_state(state["blend"]))


@dataclass(frozen=True)
class MarkMissing:
    """A forward pre-hook that puts NaN wherever the library that trained a model sees a missing value."""

    conventions: Conventions
    categorical: tuple[int, ...]

    def __call__(self, module: Model, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> tuple[Any, Any]:
        return tuple(map(self._marked, args)), {name: self._marked(X) for name, X in kwargs.items()}

    def _marked(self, X: Tensor) -> Matrix:
        values = numeric(X)
        if isinstance(values, Tensor) and not values.is_floating_point():
            values = values.float()  # which holds NaN, and gives the same type of output
        return self.conventions.with_missing(values, X, self.categorical)
