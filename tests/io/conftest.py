import pytest

from torch_boost.cli.flags import as_flag
from torch_boost.io.options import worded_by


@pytest.fixture(autouse=True)
def advice_as_flags():
    """Word the advice as most people meet it, on the command line."""
    with worded_by(as_flag):
        yield
