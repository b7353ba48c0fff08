"""Boosting a distribution's parameters: where they start, and what keeps them from collapsing or running away.

They start at the constants of maximum likelihood. A Newton step on the Fisher information is the natural gradient where
the raw scores are orthogonal, and no round raises the loss of the rows that it drew. For a family that is closed under
a change of unit, the fit is the same in any unit of `y`.
"""

from functools import cached_property
from math import log

import torch
from torch import Tensor

from torch_boost.ensembles.likelihood import Likelihood
from torch_boost.ensembles.line_search import quantiles
from torch_boost.ensembles.losses import LOG_OF_ZERO
from torch_boost.ensembles.objective import Leaves, Objective
from torch_boost.models.families import Role

MAX_STEP = 2.0  # of a raw score other than a location, before the learning rate
# The spread is learned from training residuals, which shrink faster than those of new rows. At the full rate it
# overfits, and so stops the fit early, before the mean is learned.
SPREAD_RATE = 0.5  # for every raw score but the first, as a fraction of the learning rate
NARROWING_RATE = 0.5  # a further factor for a step that narrows the spread, as overfitted residuals make it do
MIN_SPREAD = 1e-3  # relative to the start. Tied targets would take the spread to 0, and the likelihood to infinity
MAX_SHAPE_FACTOR = 1e6  # the same limit for a concentration, which goes as the inverse square of the spread
FIRST_TAIL = log(4.0)  # 5 degrees of freedom. From many more, the gradient would be too flat to come back
MAX_START_STEPS = 60
START_TOLERANCE = 1e-14  # in nats for each row: what a further step towards the best constants would gain
START_DAMPING = 1e-3  # added to a row's information, so that a shape with its optimum at infinity slows down


class LikelihoodObjective(Objective):
    """Fisher scoring: a leaf's step is its rows' summed gradient over their summed information."""

    loss: Likelihood

    def _has_role(self, *roles: Role) -> Tensor:
        """Say which outputs [outputs] have one of the `roles`."""
        return torch.tensor([role in roles for role in self.loss.family.scores.values()], device=self._raw.device)

    @cached_property
    def _max_steps(self) -> Tensor:
        """[outputs]. A location's step has the unit of y, and is about its leaf's mean residual."""
        return torch.where(self._has_role(Role.LOCATION), torch.inf, MAX_STEP).double()

    def _mean(self, terms: Tensor) -> Tensor:
        """Return the weighted means [members, any] of `terms` [members, any, rows]."""
        return self._ranks.sum((terms * self.weights).sum(2)) / self._n_rows[:, None]

    # The start

    def baseline(self) -> Tensor:
        return self._best_constants

    @cached_property
    def _best_constants(self) -> Tensor:
        """Climb from a guess to the constants of maximum likelihood, by steps that no unit of y changes."""
        is_location = self._has_role(Role.LOCATION)
        is_fitted = ~self._has_role(Role.TAIL)
        constants = self._guess()
        losses, gradients, information = self._mean_derivatives(constants)
        fractions = torch.ones_like(losses)  # of each member's full step

        for _ in range(MAX_START_STEPS):
            steps = -gradients / information.where(is_location, information + START_DAMPING)
            steps = (steps * is_fitted).nan_to_num().clamp(-self._max_steps, self._max_steps) * fractions
            is_moving = -(steps * gradients).sum(1, keepdim=True) > START_TOLERANCE
            if not is_moving.any():
                break

            trial_losses, trial_gradients, trial_information = self._mean_derivatives(constants + steps)
            is_taken = is_moving & (trial_losses <= losses + 100 * START_TOLERANCE)
            constants = (constants + steps).where(is_taken, constants)
            losses = trial_losses.where(is_taken, losses)
            gradients = trial_gradients.where(is_taken, gradients)
            information = trial_information.where(is_taken, information)
            fractions = fractions.where(is_taken, fractions / 2)
        return constants

    def _mean_derivatives(self, constants: Tensor) -> list[Tensor]:
        derivatives = self._ranks.together(lambda: self.loss.derivatives(self._offset + constants[..., None], self._y))
        return [self._mean(terms) for terms in derivatives]

    def _guess(self) -> Tensor:
        """Return constants [members, outputs] of the right order of magnitude."""
        is_positive = self.loss.family.support is torch.distributions.constraints.positive
        residuals = (self._y.log() if is_positive else self._y) - self._offset[:, :1]
        median = quantiles(residuals, self.weights, [0.5], self._ranks)
        spread = self._mean((residuals - median[..., None]).square()).sqrt()
        size = self._mean(self._y.abs()) / self._mean(self._offset[:, :1].exp())
        guesses = {
            Role.LOCATION: median,
            Role.LOG_SIZE: size.log().nan_to_num(0.0, 0.0, LOG_OF_ZERO),
            Role.LOG_SPREAD: spread.log().nan_to_num(0.0, 0.0, 0.0),
            Role.SHAPE: torch.zeros_like(median),
            Role.TAIL: torch.full_like(median, FIRST_TAIL),
        }
        guess = torch.cat([guesses[role] for role in self.loss.family.scores.values()], 1)

        # What was taken for a scale may be a rate, a variance or a precision. It is, if that gains a whole nat.
        is_scale = self._has_role(Role.LOG_SIZE, Role.LOG_SPREAD)
        best = guess
        for power in (-1, 2, -2):
            candidate = torch.where(is_scale, power * guess, guess)
            best = candidate.where(self._mean_losses(candidate) + 1 < self._mean_losses(best), best)
        return best

    def _mean_losses(self, constants: Tensor) -> Tensor:
        raw = self._offset + constants[..., None]
        losses = self._mean(self._ranks.together(lambda: self.loss.trial_losses(raw, self._y)))
        return losses.where(losses.isfinite(), torch.inf)

    # The rounds

    def _curvature_units(self) -> Tensor:
        """Return the mean information for a location, so that a penalty counts rows. The others have no unit."""
        _, _, information = self._mean_derivatives(self.baseline())
        has_unit = self._has_role(Role.LOCATION) & information.isfinite() & (information > 0)
        return information.where(has_unit, 1.0)

    @cached_property
    def _limits(self) -> tuple[Tensor, Tensor]:
        """The lowest and highest sums of the trees [members, outputs, 1] towards which a row may pull."""
        start = self.baseline()
        reach = torch.where(self._has_role(Role.SHAPE, Role.TAIL), log(MAX_SHAPE_FACTOR), torch.inf)
        lowest = torch.where(self._has_role(Role.LOG_SPREAD), start + log(MIN_SPREAD), start - reach)
        return lowest[..., None], (start + reach)[..., None]

    def _differentiate(self, rows: slice) -> tuple[Tensor, Tensor]:
        result = super()._differentiate(rows)
        lowest, highest = self._limits
        sums = self._raw[..., rows] - self._offset[..., rows]
        gradients = self.gradients[..., rows]
        gradients.masked_fill_(torch.where(gradients > 0, sums < lowest, sums > highest), 0.0)
        return result

    def joint_steps(self, steps: Tensor, leaves: Leaves) -> Tensor:
        limits = self._max_steps[:, None]
        by_member = steps.unflatten(0, (-1, self.n_outputs)).clamp(-limits, limits)
        by_member[:, 1:] *= SPREAD_RATE
        narrows = self._has_role(Role.LOG_SPREAD)[:, None] & (by_member < 0)
        return torch.where(narrows, NARROWING_RATE * by_member, by_member).flatten(0, 1)

    @property
    def safe_step(self) -> Tensor:
        """For each tree [trees, 1]."""
        by_output = torch.where(self._has_role(Role.LOCATION), torch.inf, self.loss.safe_step)
        return by_output.repeat(len(self._raw))[:, None]
