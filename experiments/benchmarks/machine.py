"""The line that says where a benchmark ran."""

import platform
import subprocess
from importlib import metadata
from pathlib import Path

import torch

PACKAGES = ("torch", "numba", "triton", "scikit-learn", "xgboost", "xgboost-cpu", "lightgbm", "catboost", "py-boost")


def describe_machine() -> str:
    """Return the processor, threads, versions and commit in one line."""
    hardware = f"{_processor()}, {torch.get_num_threads()} threads"
    return f"{hardware}; Python {platform.python_version()}, {_versions()}; commit {_commit()}"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(": ")[2]
    return platform.processor()


def _versions() -> str:
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
