"""Writes the API reference, for the names in each public module's `__all__`, into a folder that git ignores."""

import inspect
import re
import shutil
from types import ModuleType
from typing import Any

from sklearn.base import BaseEstimator
from sphinx.application import Sphinx

import torch_boost as tb

INDEX = "docs/reference/api"
SUBMODULES = [tb.analysis, tb.plot, tb.lightning]
SKLEARN_METHODS = {"score", "get_params", "set_params"}
PLUMBING = re.compile(r"_.*|set_\w+_request|[gs]et_extra_state")  # private, for metadata routing, or for `state_dict`
# Their other methods are hooks for Lightning's Trainer, or serve the command line.
LIGHTNING_METHODS = {
    tb.lightning.EnsembleModule: ["evaluate", "forward", "history"],
    tb.lightning.TableData: ["for_fold"],
}


def members_of(cls: type) -> list[str]:
    """Return the methods and properties that users call, inherited ones included."""
    if cls in LIGHTNING_METHODS:
        return LIGHTNING_METHODS[cls]
    names = SKLEARN_METHODS & set(dir(cls))
    for base in cls.__mro__:
        if base.__module__.startswith("torch_boost."):
            names.update(name for name in vars(base) if _is_public(cls, name))
    return sorted(names)


def _is_public(cls: type, name: str) -> bool:
    if PLUMBING.fullmatch(name):
        return False
    member = getattr(cls, name)
    return inspect.isfunction(member) or isinstance(member, property)


def entry(module: ModuleType, name: str) -> str:
    value = getattr(module, name)
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    lines = [f".. autoclass:: {name}{_arguments(value)}\n"]
    for member in members_of(value):
        directive = "autoproperty" if isinstance(getattr(value, member), property) else "automethod"
        lines.append(f"   .. {directive}:: {member}\n")
    return "\n".join(lines)


def _arguments(cls: type) -> str:
    """Return an estimator's signature, for which Sphinx would take that of `__new__`."""
    if not issubclass(cls, BaseEstimator):
        return ""
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def page(title: str, module: ModuleType, parts: list[str]) -> str:
    return "\n".join([title, "=" * len(title), "", f".. currentmodule:: {module.__name__}", "", *parts])


def write_pages(app: Sphinx) -> None:
    folder = app.srcdir / INDEX
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "common.rst").write_text(page("All estimators", tb, [".. automodule:: torch_boost\n"]))
    for name in tb.__all__:
        (folder / f"{name}.rst").write_text(page(name, tb, [entry(tb, name)]))

    # One page each, since `Ambiguity` and `ambiguity` would be one file on macOS and Windows.
    for module in SUBMODULES:
        parts = [f".. automodule:: {module.__name__}\n", *(entry(module, name) for name in module.__all__)]
        (folder / f"{module.__name__}.rst").write_text(page(module.__name__, module, parts))


def add_summaries(app: Sphinx, name: str, source: list[str]) -> None:
    """Add a table of each module's names to the reference's first page."""
    if name != INDEX:
        return
    lines = ["", "[All estimators](api/common.rst) has the arguments and attributes that they share.", ""]
    for module in [tb, *SUBMODULES]:
        lines += [f"## {module.__name__}", "```{eval-rst}", f".. currentmodule:: {module.__name__}", ""]
        lines += [".. autosummary::", "   :nosignatures:", "", *(f"   {name}" for name in module.__all__), "```"]
    pages = ["common", *tb.__all__, *(module.__name__ for module in SUBMODULES)]
    lines += ["```{toctree}", ":hidden:", "", *(f"api/{page}" for page in pages), "```"]
    source[0] += "\n".join(lines)


def escape_plain_text(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Escape what reStructuredText would misread: a plural such as `Module`s, and the bars of |residual|."""
    for number, line in enumerate(lines):
        line = re.sub(r"(?<![\w`])(`[\w.]+`)(?=\w)", r"\1\\ ", line)
        lines[number] = re.sub(r"(?<=\s)\|(?=\w)", r"\\|", line)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("source-read", add_summaries)
    app.connect("autodoc-process-docstring", escape_plain_text)
