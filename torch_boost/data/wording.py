"""How an error or a warning names an option: as a Python argument, a flag or a config's key."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


def as_argument(name: str, value: Any = None) -> str:
    """Write an option as a Python argument, which is the default wording."""
    return name if value is None else f"{name}={value!r}"


_wording: ContextVar[Callable[[str, Any], str]] = ContextVar("wording", default=as_argument)


def option(name: str, value: Any = None) -> str:
    """Name an option of the file reader or of an estimator, and a value, as the user writes them."""
    return _wording.get()(name, value)


@contextmanager
def worded_by(wording: Callable[[str, Any], str]) -> Iterator[None]:
    """Let `wording(name, value)` write the options in this block's errors and warnings."""
    token = _wording.set(wording)
    try:
        yield
    finally:
        _wording.reset(token)
