"""Opening a text file, whatever its compression and encoding."""

import bz2
import gzip
import lzma
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from charset_normalizer import from_bytes

from torch_boost.data.wording import option
from torch_boost.io.source import FORMATS_READ

UNICODE = ("utf_8", "utf_16")
ENCODINGS = (*UNICODE, "cp1252")  # in order of preference, since nearly any bytes are valid Windows-1252
SAMPLE_BYTES = 1 << 24

# By a pattern of the file's first bytes.
DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh[1-9]1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}


class TextFile(NamedTuple):
    """A text file, which may be compressed."""

    path: Path
    encoding: str

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with _decompressed(self.path, "rt", self.encoding) as text:
                if text.read(1) != "\ufeff":  # the byte-order mark
                    text.seek(0)
                yield text
        except UnicodeError:
            raise ValueError(
                f"This is not {self.encoding.replace('_', '-')} text. Name its encoding, such as "
                f"{option('encoding', 'cp1252')} or {option('encoding', 'cp932')}. {FORMATS_READ}"
            ) from None


def find_encoding(path: Path) -> str | None:
    """Return the first of `ENCODINGS` that the start of the file can be in, or None if there is none."""
    with _decompressed(path, "rb") as file:
        sample = file.read(SAMPLE_BYTES)
        if b"\0" not in sample:  # not UTF-16, so the sample may end within a character
            sample += file.readline()

    # The threshold rejects what does not read like prose, and a table never does.
    matches = from_bytes(sample, cp_isolation=list(ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=ENCODINGS.index, default=None)


def is_text_in(path: Path, encoding: str) -> bool:
    """Say whether all of a file can be read in `encoding`."""
    try:
        with TextFile(path, encoding).open() as text:
            while text.read(SAMPLE_BYTES):
                pass
    except ValueError:
        return False
    return True


@contextmanager
def _decompressed(path: Path, mode: str, encoding: str | None = None) -> Iterator[Any]:
    with path.open("rb") as file:
        start = file.read(10)
    opener = next((opener for pattern, opener in DECOMPRESSORS.items() if re.match(pattern, start)), open)

    try:
        with opener(path, mode, encoding=encoding) as file:
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if opener is open:
            raise
        raise ValueError(f"The compressed file is damaged or cut short ({error}).") from None
