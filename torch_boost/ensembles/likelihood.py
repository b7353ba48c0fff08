"""The negative log-likelihood under a family of distributions, as a loss with a raw score for each parameter."""

from typing import Any

import torch
from torch import Tensor, distributions

from torch_boost.ensembles.fisher import estimated_information, known_information, tempered_information
from torch_boost.ensembles.losses import Derivatives, Loss
from torch_boost.ensembles.torch_loss import gradient_of, hessian_diagonal
from torch_boost.models.families import Family, Role


class Likelihood(Loss):
    """In place of Hessians, which may be negative or 0, it gives each raw score's Fisher information."""

    is_custom = True
    max_step = torch.inf  # `LikelihoodObjective` limits each raw score by its role
    family: Family

    def __init__(self, family: Family) -> None:
        self.family = family

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        if n_targets > 1:
            raise ValueError(
                f"A {self.family.name} distribution describes one target, but y has {n_targets}. Fit a model for each."
            )
        return len(self.family)

    def check_targets(self, y: Tensor) -> None:
        super().check_targets(y)
        family = self.family
        excluded = family.excluded_bounds()
        is_allowed = family.support.check(y) & ~torch.isin(y, y.new_tensor(excluded))
        if not is_allowed.all():
            raise ValueError(
                f"y holds {float(y[~is_allowed][0]):g}, but the {family.name} distribution needs "
                f"{_described(family.support, excluded)}. Choose a family that covers every target, or drop those rows."
            )

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        return -self.family(raw).log_prob(y[:, 0])[:, None]

    def trial_losses(self, raw: Tensor, y: Tensor) -> Tensor:
        try:
            return self.losses(raw, y)
        except ValueError:  # a user's family may check its parameters, which can underflow to 0
            return torch.full_like(y, torch.nan)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        known = known_information(self.family, raw)
        unknown = [slice(output, output + 1) for output in range(len(known), len(self.family))]
        with torch.inference_mode(False), torch.enable_grad():
            scores = raw.transpose(0, 1).clone().requires_grad_()  # outputs first, as `hessian_diagonal` takes them
            losses = self.losses(scores.transpose(0, 1), y.clone())
            gradients = gradient_of(losses, scores, create_graph=bool(unknown))
            if gradients is None:
                raise ValueError(f"Autograd finds no path from the parameters of {self.family.name} to its log_prob.")
            information = hessian_diagonal(gradients, scores, unknown)

        gradients = gradients.detach()
        for output, role in enumerate(self.family.scores.values()):
            if output >= len(known):
                information[output] = estimated_information(gradients[output], information[output], output)
            elif role is Role.LOG_SPREAD:
                information[output] = tempered_information(known[output], gradients[output])
            else:
                information[output] = known[output]
        losses = losses.detach().add(gradients.sum(0)[:, None], alpha=0)  # 0 * NaN is NaN, so a bad gradient shows
        return Derivatives(losses, gradients.transpose(0, 1), information.transpose(0, 1))


def _described(support: Any, excluded: list[float]) -> str:
    """Say in words which targets a family allows."""
    if support is distributions.constraints.boolean:
        return "targets that are 0 or 1"

    limits = []
    for name, strict, loose in (("lower_bound", "above", "of at least"), ("upper_bound", "below", "of at most")):
        bound = getattr(support, name, None)
        if bound is not None:
            is_allowed = bound not in excluded and support.check(torch.tensor(bound, device="cpu"))
            limits.append(f"{loose if is_allowed else strict} {bound:g}")
    kind = "whole numbers" if support.is_discrete else "targets"
    return f"{kind} {' and '.join(limits) or f'in {support}'}"
