"""All that is known of earlier releases: their stored state, their pickles and the paths that those name, their runs.

It works on plain dicts and tensors, and reaches the rest of the package only as a pickle does, so it lies lowest.
"""

from torch_boost.compat.formats import load_earlier_network, upgrade_state_dict, upgraded
from torch_boost.compat.imports import install_import_hook
from torch_boost.compat.pickles import (
    booster_attributes,
    ensemble_module_attributes,
    estimator_attributes,
    module_attributes,
    table_data_attributes,
)
from torch_boost.compat.runs import EarlierHoldOut, earlier_parts, has_same_rows, run_progress

__all__ = [
    "EarlierHoldOut",
    "booster_attributes",
    "earlier_parts",
    "ensemble_module_attributes",
    "estimator_attributes",
    "has_same_rows",
    "install_import_hook",
    "load_earlier_network",
    "module_attributes",
    "run_progress",
    "table_data_attributes",
    "upgrade_state_dict",
    "upgraded",
]
