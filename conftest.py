"""A machine for `make gpu-check` may lack jsonargparse. What reads configs is then left out."""

from importlib.util import find_spec

import pytest

HAS_JSONARGPARSE = find_spec("jsonargparse") is not None
_NEED_JSONARGPARSE = ["tests/cli/test_sweep.py", "torch_boost/cli/experiment/*"]
collect_ignore_glob = [] if HAS_JSONARGPARSE else _NEED_JSONARGPARSE
collect_ignore = [] if find_spec("lightgbm") else ["torch_boost/importers/lightgbm.py"]  # for its example


def pytest_runtest_setup(item):
    if item.get_closest_marker("configs") and not HAS_JSONARGPARSE:
        pytest.skip("needs jsonargparse")
