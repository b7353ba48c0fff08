"""The shape that docs/architecture.md describes. import-linter checks the layers."""

import re
from pathlib import Path

import pytest

import torch_boost as tb

PUBLIC_CLASSES = [getattr(tb, name) for name in tb.__all__ if isinstance(getattr(tb, name), type)]


@pytest.mark.parametrize("cls", PUBLIC_CLASSES, ids=lambda cls: cls.__name__)
def test_a_public_class_is_at_most_five_of_our_classes_deep(cls):
    assert sum(base.__module__.startswith("torch_boost") for base in cls.__mro__) <= 5


def test_no_test_module_is_imported():
    imports_a_test = re.compile(r"^\s*(from|import) tests\S*\.test_", re.MULTILINE)
    assert [path for path in Path(__file__).parent.rglob("*.py") if imports_a_test.search(path.read_text())] == []
