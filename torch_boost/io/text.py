"""Opening a text file, compressed or not."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

FORMATS_READ = "torch-boost reads delimited text such as CSV, LIBSVM (both also gzipped), Parquet and .npy."


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    gzipped: bool

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with (gzip.open if self.gzipped else open)(self.path, "rt", encoding=self.encoding) as text:
                if text.read(1) != "\ufeff":  # the byte-order mark
                    text.seek(0)
                yield text
        except UnicodeError:
            raise ValueError(
                f"This is not {self.encoding} text. Name its encoding, such as --encoding cp1252 or "
                f"--encoding utf-16. {FORMATS_READ}"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"The gzip file is damaged or cut short ({error}).") from None
