"""Telling from its content which format a file has."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from torch_boost.io.delimited import DelimitedSource
from torch_boost.io.libsvm import LibsvmSource, is_libsvm
from torch_boost.io.npy import NpySource
from torch_boost.io.options import ReadOptions
from torch_boost.io.parquet import ParquetSource
from torch_boost.io.source import Source
from torch_boost.io.text import FORMATS_READ, TextFile

SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 1 << 20  # of a very wide file, a few lines show the layout
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, an .npz file or a spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zX": "compressed with xz",
}


def open_source(path: Path, options: ReadOptions, landmarks: Sequence[str]) -> Source:
    if path.exists() and not path.is_file():
        raise ValueError("This is a folder or a pipe. Name a file.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic in OTHER_FORMATS:
        raise ValueError(f"This is {OTHER_FORMATS[magic]}. {FORMATS_READ}")
    if magic == b"\x93NUM":
        return NpySource(path, options)
    if magic == b"PAR1" and path.suffix.lower() != ".csv":
        return ParquetSource(path, options)
    text = TextFile(path, options.encoding, gzipped=magic.startswith(b"\x1f\x8b"))
    head = _first_lines(text, options.skip_rows or 0)
    _refuse_other_text(head)
    if options.separator is None and is_libsvm(head):
        return LibsvmSource(text, options)
    return DelimitedSource(text, head, options, landmarks)


def _first_lines(text: TextFile, n_skipped: int) -> list[str]:
    head, size = [], 0
    with text.open() as lines:
        for line in itertools.islice(lines, n_skipped, n_skipped + SAMPLE_LINES):
            head.append(line)
            size += len(line)
            if size > SAMPLE_CHARACTERS and len(head) >= 5:
                break
    return head


def _refuse_other_text(head: list[str]) -> None:
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        return
    if "\0" in filled[0]:
        raise ValueError(f"This is not plain text. For UTF-16, pass --encoding utf-16-le. {FORMATS_READ}")
    if any(re.match(r"(?i)@(relation|attribute)\s", line) for line in filled):
        raise ValueError(f"This is an ARFF file. {FORMATS_READ}")
    if re.match(r'\[?\s*\{\s*"|[\[{]$', filled[0]):
        raise ValueError(f"This is a JSON file. {FORMATS_READ}")
    if re.match(r"(?i)<(\?xml|!doctype|html)", filled[0]):
        raise ValueError(f"This is an HTML or XML file. {FORMATS_READ}")
