"""Telling a file's format from its content."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from torch_boost.data.wording import option
from torch_boost.io.delimited import DelimitedSource
from torch_boost.io.formats import NpySource, ParquetFolderSource, ParquetSource
from torch_boost.io.heading import MAX_SAMPLE_LINES
from torch_boost.io.libsvm import LibsvmSource, is_libsvm, is_libsvm_without_labels
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import FORMATS_READ, Source
from torch_boost.io.text import TextFile, find_encoding
from torch_boost.io.workbook import WorkbookSource

MIN_SAMPLE_LINES = 5
MAX_SAMPLE_CHARACTERS = 1 << 20  # of a very wide file, a few lines show the layout

# By a file's first bytes.
NPY = b"\x93NUM"
PARQUET = b"PAR1"
ZIP = b"PK\x03\x04"
UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password. Save it as .xlsx without a password, or as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Decompress it, or use gzip, bzip2 or xz",
}


def open_source(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> Source:
    """Return the reader for the file's format, or refuse a format that has none."""
    if path.is_dir():
        return ParquetFolderSource(path, options)
    if path.exists() and not path.is_file():
        raise ValueError("This is a pipe or a device. Name a file, or a folder of Parquet files.")

    with path.open("rb") as file:
        magic = file.read(4)
    if magic in UNSUPPORTED_FORMATS:
        raise ValueError(f"This is {UNSUPPORTED_FORMATS[magic]}. {FORMATS_READ}")
    if magic == NPY:
        return NpySource(path, options)
    if magic == PARQUET and path.suffix.lower() != ".csv":  # a header may begin with these letters
        return ParquetSource(path, options)
    if magic == ZIP:
        return WorkbookSource(path, options, expected_names)

    encoding = options.encoding or find_encoding(path)
    if encoding is None:
        raise ValueError(
            "This is not UTF-8, UTF-16 or Windows-1252 text. "
            f"Name its encoding, such as {option('encoding', 'cp932')}. {FORMATS_READ}"
        )

    text = TextFile(path, encoding)
    head = _first_lines(text, options.skip_rows or 0)
    _refuse_unsupported_text(head)
    if options.separator is None and is_libsvm(head):
        return LibsvmSource(text, options, has_labels=True)
    if options.separator is None and is_libsvm_without_labels(head, options):
        return LibsvmSource(text, options, has_labels=False)
    return DelimitedSource(text, head, options, expected_names)


def _first_lines(text: TextFile, n_skipped: int) -> list[str]:
    head = []
    n_characters = 0
    with text.open() as lines:
        for line in itertools.islice(lines, n_skipped, n_skipped + MAX_SAMPLE_LINES):
            head.append(line)
            n_characters += len(line)
            if n_characters > MAX_SAMPLE_CHARACTERS and len(head) >= MIN_SAMPLE_LINES:
                break
    return head


def _refuse_unsupported_text(head: list[str]) -> None:
    lines = [line.strip() for line in head if line.strip()]
    if not lines:
        return
    if "\0" in lines[0]:
        raise ValueError(
            "This is not plain text. For UTF-16 without a byte-order mark, "
            f"pass {option('encoding', 'utf-16-le')}. {FORMATS_READ}"
        )
    if any(re.match(r"(?i)@(relation|attribute)\s", line) for line in lines):
        raise ValueError(f"This is an ARFF file. {FORMATS_READ}")
    if re.match(r'\[?\s*\{\s*"|[\[{]$', lines[0]):
        raise ValueError(f"This is a JSON file. {FORMATS_READ}")
    if re.match(r"(?i)<(\?xml|!doctype|html)", lines[0]):
        raise ValueError(f"This is an HTML or XML file. {FORMATS_READ}")
