"""Universal Binary JSON, in which XGBoost saves its models by default."""

from typing import Any

import numpy as np

_NUMBER_TYPES = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def is_ubjson(contents: bytes) -> bool:
    """Say whether `contents` begin as a binary object does: with the type of its first key's length."""
    return contents[:1] == b"{" and contents[1:2] in _NUMBER_TYPES


def loads(contents: bytes) -> Any:
    """Decode a document. An array of one numeric type becomes a NumPy array.

    >>> loads(b"{i\\x01a[$U#i\\x02\\x07\\x09}")
    {'a': array([7, 9], dtype=uint8)}
    """
    reader = _Reader(contents)
    document = reader.value()
    if reader.position < len(contents):
        raise ValueError("there is more after the end of the model")
    return document


class _Reader:
    def __init__(self, contents: bytes) -> None:
        self._contents = contents
        self.position = 0

    def value(self) -> Any:
        marker = self._take(1)
        if marker in _NUMBER_TYPES:
            return self._numbers(marker, 1).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker == b"[":
            return self._array()
        if marker == b"{":
            return self._object()
        raise ValueError(f"byte {self.position - 1:,} does not begin a value")

    def _array(self) -> list[Any] | np.ndarray:
        if self._skip(b"$"):
            marker = self._take(1)
            if marker not in _NUMBER_TYPES or not self._skip(b"#"):
                raise ValueError(f"the array at byte {self.position:,} has no known type")
            return self._numbers(marker, self._length())
        if self._skip(b"#"):
            return [self.value() for _ in range(self._length())]

        items = []
        while not self._skip(b"]"):
            items.append(self.value())
        return items

    def _object(self) -> dict[str, Any]:
        entries = {}
        while not self._skip(b"}"):
            key = self._text()
            entries[key] = self.value()
        return entries

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _length(self) -> int:
        length = self.value()
        if not isinstance(length, int) or length < 0:
            raise ValueError(f"there is no length before byte {self.position:,}")
        return length

    def _numbers(self, marker: bytes, count: int) -> np.ndarray:
        dtype = np.dtype(_NUMBER_TYPES[marker])
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).astype(dtype.newbyteorder("="))

    def _skip(self, marker: bytes) -> bool:
        """Pass over `marker` if it comes next, and say whether it did."""
        is_next = self._contents.startswith(marker, self.position)
        if is_next:
            self.position += 1
        return is_next

    def _take(self, n_bytes: int) -> bytes:
        start = self.position
        self.position += n_bytes
        if self.position > len(self._contents):
            raise ValueError("it is cut short")
        return self._contents[start : self.position]
