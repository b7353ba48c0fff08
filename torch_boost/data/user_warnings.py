"""Warnings that point at the user's own line, however deep in the package they arise."""

import inspect
import warnings

INNER_PACKAGES = ("torch_boost", "functools", "contextlib")  # the latter call our cached properties and contexts


def warn(message: str) -> None:
    """Issue a `UserWarning` from the nearest caller outside this package."""
    frame = inspect.currentframe()
    stacklevel = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in INNER_PACKAGES:
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, stacklevel=stacklevel)
