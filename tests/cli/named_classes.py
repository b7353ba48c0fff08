"""What the tests' configs name by class_path. Whatever should never be called records that it was."""

from collections.abc import Callable
from typing import Any

import numpy as np
from lightning.pytorch import Callback

calls = []


class Tripwire:
    def __init__(self):
        calls.append("Tripwire")


def make_callback() -> Callback:
    calls.append("make_callback")
    return Callback()


class OpenCallback(Callback):
    """Its arguments have the types that jsonargparse does not restrict."""

    def __init__(self, anything: Any = None, function: Callable = np.mean, **more):
        pass


class PlainClassifier:
    """A member needs no base class."""

    def __init__(self):
        calls.append("PlainClassifier")

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(len(X))
