"""A model that ends in probabilities, logits or predictions, whatever its own module gives."""

from typing import Any, Self

from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.models.base import Model, output_dtype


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

        probabilities = self.model.on(X)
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
