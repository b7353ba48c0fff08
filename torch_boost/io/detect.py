"""Telling a file's format from its content."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from torch_boost.io.delimited import DelimitedSource
from torch_boost.io.formats import NpySource, ParquetSource
from torch_boost.io.libsvm import LibsvmSource, is_libsvm, is_libsvm_without_labels
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.source import FORMATS_READ, Source, TextFile

MIN_SAMPLE_LINES = 5
MAX_SAMPLE_LINES = 200
MAX_SAMPLE_CHARACTERS = 1 << 20  # of a very wide file, a few lines show the layout

# By a file's first bytes.
NPY = b"\x93NUM"
PARQUET = b"PAR1"
GZIP = b"\x1f\x8b"
UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": "a zip archive, an .npz file or a spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zX": "compressed with xz",
}


def open_source(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> Source:
    """Return the reader for the file's format, or refuse a format that has none."""
    if path.exists() and not path.is_file():
        raise ValueError("This is a folder or a pipe. Name a file.")

    with path.open("rb") as file:
        magic = file.read(4)
    if magic in UNSUPPORTED_FORMATS:
        raise ValueError(f"This is {UNSUPPORTED_FORMATS[magic]}. {FORMATS_READ}")
    if magic == NPY:
        return NpySource(path, options)
    if magic == PARQUET and path.suffix.lower() != ".csv":  # a header may begin with these letters
        return ParquetSource(path, options)

    text = TextFile(path, options.encoding, gzipped=magic.startswith(GZIP))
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
        raise ValueError(f"This is not plain text. For UTF-16, pass {option('encoding', 'utf-16-le')}. {FORMATS_READ}")
    if any(re.match(r"(?i)@(relation|attribute)\s", line) for line in lines):
        raise ValueError(f"This is an ARFF file. {FORMATS_READ}")
    if re.match(r'\[?\s*\{\s*"|[\[{]$', lines[0]):
        raise ValueError(f"This is a JSON file. {FORMATS_READ}")
    if re.match(r"(?i)<(\?xml|!doctype|html)", lines[0]):
        raise ValueError(f"This is an HTML or XML file. {FORMATS_READ}")
