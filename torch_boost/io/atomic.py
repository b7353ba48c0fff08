"""Writing a file so that an interrupt leaves the earlier one intact."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FilePath = str | os.PathLike[str]
SCRATCH_PREFIX = ".torch-boost-"
OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds. An earlier file's permissions stay."""
    target = _checked_target(path)
    try:
        # In a private folder the file can have its final name, which gzip stores and other writers choose a format by.
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent) as folder:
            scratch = Path(folder, Path(path).name)
            yield scratch

            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                _copy_permissions(target, scratch)
            scratch.replace(target)
    except OSError as error:
        if SCRATCH_PREFIX in str(error.filename) or error.errno in OUT_OF_SPACE:  # name the file that the user knows
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _checked_target(path: FilePath) -> Path:
    """Return `path` with links resolved, if a file can be written there."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write '{path}': it is a folder. Name a file.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write '{path}': it is a device or a pipe. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write '{path}': the folder '{target.parent}' does not exist.")
    return target


def _copy_permissions(earlier: Path, new: Path) -> None:
    status = earlier.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # only a group's members may give a file to that group
            os.chown(new, -1, status.st_gid)
        with suppress(OSError):  # only root may give a file to another user
            os.chown(new, status.st_uid, -1)
    shutil.copymode(earlier, new)
