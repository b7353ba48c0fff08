"""A model's file: telling which library wrote it, and the errors for one that cannot be imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch_boost.data.conventions import LIGHTGBM, XGBOOST
from torch_boost.estimators.storage import damaged
from torch_boost.importers.ubjson import is_ubjson
from torch_boost.io.atomic import FilePath
from torch_boost.models.file import DAMAGE

HEAD_BYTES = 64  # enough for `library_of`
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_PICKLE_START = b"\x80"
_FUNCTIONS = {XGBOOST: "from_xgboost", LIGHTGBM: "from_lightgbm"}
_HOW_TO_SAVE = {
    XGBOOST: "Write one with save_model('model.json'). Neither dump_model nor the old binary format will do.",
    LIGHTGBM: "Write one with booster.save_model('model.txt'). The JSON of dump_model will not do.",
}


class UnsupportedModelError(ValueError):
    """The model is sound, but its predictions cannot be kept."""


def library_of(head: bytes) -> str | None:
    """Return the library whose model files begin with these bytes, if either's do."""
    if b"\0" in head[4:8] and not head.startswith(b"{L\0\0\0\0\0\0\0"):  # a safetensors file begins with any length
        return None
    if head.startswith((b"tree\n", b"tree\r\n")):
        return LIGHTGBM
    if is_ubjson(head) or b"".join(head.split()).startswith((b'{"learner"', b'{"version"')):
        return XGBOOST
    return None


def read_model_file(path: FilePath, library: str) -> bytes:
    """Return the contents of a file, if it begins as those of `library` do."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at '{path}'.")
    contents = Path(path).read_bytes()
    found = library_of(contents[:HEAD_BYTES])
    if found == library:
        return contents

    if found is not None:
        raise ValueError(f"'{path}' is a model of {found}, not of {library}. Use {_FUNCTIONS[found]}.")
    if contents.startswith(_PICKLE_START) or Path(path).suffix in _PICKLE_SUFFIXES:
        raise ValueError(
            f"'{path}' is a pickle, and opening one can run any code. If you trust it, load it yourself and pass the "
            f"model to {_FUNCTIONS[library]}."
        )
    raise ValueError(f"'{path}' is not a model file of {library}. {_HOW_TO_SAVE[library]}")


@contextmanager
def reporting_faults(subject: str) -> Iterator[None]:
    """Word whatever goes wrong while a model is read. `subject` names it, and begins a sentence."""
    try:
        yield
    except UnsupportedModelError as error:
        raise ValueError(f"{subject} cannot be imported: {error}") from None
    except DAMAGE as error:
        raise damaged(subject, error) from error
