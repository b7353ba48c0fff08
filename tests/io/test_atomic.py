"""Replacing a file."""

import errno
import os

import pytest

from torch_boost.io.atomic import replacing


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_permissions_stay_and_nobody_else_can_read_the_scratch_file(tmp_path, mode):
    (path := tmp_path / "file").write_text("old")
    path.chmod(mode)
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert scratch.parent.stat().st_mode & 0o077 == 0
    assert (path.read_text(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == ("new", mode, [path])


def test_a_new_file_has_the_usual_permissions_and_may_have_the_longest_name(tmp_path):
    (plain := tmp_path / "plain").touch()
    with replacing(path := tmp_path / ("x" * 255)) as scratch:
        scratch.touch()
    assert path.stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize(("number", "named"), [(errno.EACCES, True), (errno.ENOSPC, False)])
def test_a_failure_names_the_users_path_and_leaves_only_the_earlier_file(tmp_path, number, named):
    def write():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise OSError(number, os.strerror(number), *[str(scratch)] * named)

    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match=os.strerror(number)) as caught:
        write()
    assert (caught.value.filename, path.read_text(), list(tmp_path.iterdir())) == (str(path), "old", [path])


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="device or a pipe"), replacing(path):
        pass
