"""Keeps importable every class that format-1 pickles name, whether its module is gone or only the class."""

import pkgutil
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from torch_boost.compat.pickles import StandIn

# Where today's package lacks one of these, a `StandIn` takes its place.
_READ_ONCE = {
    "data.table": ("Schema", "Table"),
    "data.targets": ("Target",),
    "ensembles.boosting": ("ClassRecipe",),
    "kernels.cpu.lookup": ("Steps",),
    "learners.stump": ("StumpLearner",),
    "lightning.parts": ("Share",),
    "models.blend": ("Blend", "Verdict"),
    "models.boosted": ("BoostedClasses", "BoostedValues"),
    "models.combiners": ("Gate", "Stacker", "Weights"),
    "models.committee": ("Committee", "Draws"),
    "models.features": ("Features", "Inputs"),
    "models.linear": ("Linear",),
    "models.net": ("Net",),
    "models.outside": ("Outside",),
    "models.panel": ("Constant", "Panel"),
    "models.questions": ("Questions",),
    "models.rounds": ("Rounds",),
    "models.steps": ("StepTable",),
    "models.stumps": ("Stumps",),
    "models.trained": ("Aligned", "TrainedNet"),
    "models.trees": ("Trees",),
}
# These are used after loading, so each needs today's class.
_STILL_USED = {
    "data.files.options": {"ReadOptions": "io:ReadOptions"},
    "estimators.members": {"Relabelled": "estimators.members:Relabelled"},
    "lightning.parts": {"Part": "lightning.parts:Part"},
}
_MODULES = {f"torch_boost.{path}" for path in (*_READ_ONCE, *_STILL_USED)}


def install_import_hook() -> None:
    """Serve format 1's names from the modules that are loaded, and from those that will be."""
    sys.meta_path.insert(0, _Importer())
    for name in _MODULES & sys.modules.keys():
        _with_old_classes(sys.modules[name])


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("torch_boost.") or not any(f"{old}.".startswith(f"{name}.") for old in _MODULES):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return ModuleSpec(name, self, is_package=True)
        if name in _MODULES:
            spec.loader.create_module = self.create_module  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _with_old_classes(ModuleType(spec.name))

    def exec_module(self, module: ModuleType) -> None:
        """A module that is gone has no code."""


def _with_old_classes(module: ModuleType) -> ModuleType:
    vars(module).setdefault("__getattr__", partial(_old_class, module.__name__))
    return module


@cache
def _old_class(module: str, name: str) -> Any:
    path = module.removeprefix("torch_boost.")
    if name in _READ_ONCE.get(path, ()):
        return type(name, (StandIn,), {"__module__": module})
    current_path = _STILL_USED.get(path, {}).get(name)
    if current_path not in (None, f"{path}:{name}"):
        return pkgutil.resolve_name(f"torch_boost.{current_path}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
