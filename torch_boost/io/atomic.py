"""Writing a file so that an interrupt leaves the earlier one intact."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it onto `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write '{path}': it is a folder. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write '{path}': the folder '{target.parent}' does not exist.")
    # The name ends like the target's, for writers that choose a format by the suffix.
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
