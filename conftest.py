"""A machine for `make gpu-check` may lack jsonargparse. What reads configs is then left out."""

from importlib.util import find_spec

import pytest

READS_CONFIGS = find_spec("jsonargparse") is not None
_IMPORTERS = ["tests/cli/test_sweep.py", "torch_boost/cli/run_*.py", "torch_boost/cli/sweep_runs.py"]
collect_ignore_glob = [] if READS_CONFIGS else _IMPORTERS


def pytest_runtest_setup(item):
    if item.get_closest_marker("configs") and not READS_CONFIGS:
        pytest.skip("needs jsonargparse")
