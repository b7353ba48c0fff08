"""Opening a text file, whatever its compression and encoding.

The encoding is judged where the first 256 MB first depart from ASCII.
"""

import bz2
import gzip
import lzma
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO

from torch_boost.io.options import option
from torch_boost.io.source import FORMATS_READ

UNICODE = ("utf_8", "utf_16")
ENCODINGS = (*UNICODE, "cp1252")  # in order of preference, since nearly any bytes are valid Windows-1252
SAMPLE_BYTES = 1 << 20
MAX_SEARCHED_BYTES = 1 << 28  # for a byte that is not ASCII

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
    """Return the first of `ENCODINGS` that the file can be in, or None if there is none."""
    with _decompressed(path, "rb") as file:
        sample = _non_ascii_sample(file)
    if not sample:
        return ENCODINGS[0]

    from charset_normalizer import from_bytes

    # The threshold rejects what does not read like prose, and a table never does.
    matches = from_bytes(sample, cp_isolation=list(ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=ENCODINGS.index, default=None)


def _non_ascii_sample(file: IO[bytes]) -> bytes:
    """Return the first piece of a file that is not all ASCII, since nothing else tells encodings apart."""
    for _ in range(MAX_SEARCHED_BYTES // SAMPLE_BYTES):
        piece = file.read(SAMPLE_BYTES)
        if not piece:
            break
        if not piece.isascii():
            return piece + _rest_of_character(piece, file)
    return b""


def _rest_of_character(piece: bytes, file: IO[bytes]) -> bytes:
    """Read on to two ASCII bytes, after which no character of UTF-8 or UTF-16 is cut in half."""
    rest = bytearray()
    pair = piece[-2:]
    while not pair.isascii():
        pair = file.read(2)
        rest += pair
    return bytes(rest)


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
