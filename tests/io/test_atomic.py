"""Replacing a file."""

import errno
import os

import pytest

from torch_boost.io.atomic import replacing


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    return path


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_permissions_stay_and_nobody_else_can_read_the_scratch_file(earlier, mode):
    earlier.chmod(mode)
    with replacing(earlier) as scratch:
        scratch.write_text("new")
        assert scratch.parent.stat().st_mode & 0o077 == 0

    assert earlier.read_text() == "new"
    assert earlier.stat().st_mode & 0o777 == mode
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_new_file_has_the_usual_permissions_and_may_have_the_longest_name(tmp_path):
    plain = tmp_path / "plain"
    plain.touch()

    path = tmp_path / ("x" * 255)
    with replacing(path) as scratch:
        scratch.touch()
    assert path.stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize(("code", "names_scratch_file"), [(errno.EACCES, True), (errno.ENOSPC, False)])
def test_a_failure_names_the_users_path_and_leaves_only_the_earlier_file(earlier, code, names_scratch_file):
    def write():
        with replacing(earlier) as scratch:
            scratch.write_text("half")
            raise OSError(code, os.strerror(code), str(scratch) if names_scratch_file else None)

    with pytest.raises(OSError, match=os.strerror(code)) as caught:
        write()

    assert caught.value.filename == str(earlier)
    assert earlier.read_text() == "old"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_pipe_is_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with pytest.raises(OSError, match="device or a pipe"), replacing(path):
        pass
