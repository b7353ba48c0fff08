"""The public wrapper that makes a trained network a member of a blend."""

from typing import Any

from torch import nn

from torch_boost.learners.checks import check_choice


class Trained:
    """A trained network, as a member of a blend. It is never trained further, and the blend runs a copy of it.

    Fit the blend on rows that the network has not seen, or it gets credit for remembering them.

    Parameters
    ----------
    module : torch.nn.Module
        Takes [rows, features], and returns [rows, outputs] or [rows]. The table must hold numbers, since the codes that
        the network learned for text are unknown.
    output : {"logits", "proba", "values"}
        What it returns; "values" is for regression. A single logit or probability is that of the second class.
    classes : sequence, optional
        The label of each output. By default, the sorted labels of the `y` that the blend is fitted on. The network may
        know more classes than that has, or fewer.

    Examples
    --------
    >>> from torch_boost import VotingClassifier
    >>> member = Trained(nn.Identity(), classes=["yes", "no"])
    >>> VotingClassifier([("net", member)]).fit([[2, 0], [0, 2]], ["yes", "no"]).predict([[1, 5]]).tolist()
    ['no']
    """

    def __init__(self, module: nn.Module, output: str = "logits", classes: Any = None) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be an instance of torch.nn.Module, not {module!r}.")
        check_choice("output", output, ("logits", "proba", "values"))
        self.module = module
        self.output = output
        self.classes = classes

    @property
    def classes_(self) -> list[Any] | None:
        """The labels of the outputs as a list, if they were given."""
        if self.classes is None:
            return None
        return self.classes.tolist() if hasattr(self.classes, "tolist") else list(self.classes)

    def __sklearn_clone__(self) -> "Trained":
        return self

    def __repr__(self) -> str:
        return f"Trained({type(self.module).__name__}, output={self.output!r})"
