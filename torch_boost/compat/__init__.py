"""All that is known of earlier releases: their stored state, their pickles, and the paths that those name.

It works on plain dicts and tensors, and reaches the rest of the package only as a pickle does, so it lies lowest.
"""

from torch_boost.compat.formats import upgrade_state_dict, upgraded
from torch_boost.compat.imports import install_import_hook
from torch_boost.compat.pickles import (
    booster_attributes,
    ensemble_module_attributes,
    estimator_attributes,
    module_attributes,
    table_data_attributes,
)

__all__ = [
    "booster_attributes",
    "ensemble_module_attributes",
    "estimator_attributes",
    "install_import_hook",
    "module_attributes",
    "table_data_attributes",
    "upgrade_state_dict",
    "upgraded",
]
