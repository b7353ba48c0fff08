"""Rows that are drawn from a family of distributions, and a family of a user's own."""

import numpy as np
import torch
from torch import distributions as D
from torch.distributions import constraints

import torch_boost as tb
from torch_boost.models.families import Family


def regressor(loss, **arguments):
    return tb.GradientBoostingRegressor(
        loss=loss, **{"n_estimators": 10, "max_depth": 2, "random_state": 0, **arguments}
    )


def drawn(family, n_rows=600):
    """Return rows whose first raw score steps with column 0, and whose second with column 1, and their true law."""
    X = np.random.default_rng(0).uniform(-1, 1, (n_rows, 3))
    link = Family(family)
    raw = 1 + 0.7 * torch.from_numpy(np.sign(X[:, : len(link)]))
    truth = link(raw)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        y = truth.sample()
    return X, y.numpy(), truth


def mean_loss(distribution, y):
    return float(-distribution.log_prob(torch.as_tensor(y)).mean())


class ByPrecision(D.Distribution):
    """A normal distribution whose names and order say nothing, and which checks its own parameters."""

    arg_constraints = {"mu": constraints.real, "tau": constraints.positive}  # noqa: RUF012
    support = constraints.real

    def __init__(self, tau, mu):
        self.mu = mu
        self.tau = tau
        super().__init__(mu.shape)

    @property
    def mean(self):
        return self.mu

    def log_prob(self, value):
        return D.Normal(self.mu, self.tau.rsqrt()).log_prob(value)
