"""Tables on disk, read as DataFrames (delimited text, workbooks, Parquet and .npy) or sparse matrices (LIBSVM).

`read_training_table(path, target)` gives `X` and `y`. Its `columns()`, or `ModelColumns.of_model(model)`, reads a later
file to agree with it.
"""

from torch_boost.io.columns import ColumnType, Kind
from torch_boost.io.model_columns import Features, Labelled, ModelColumns, Unlabelled
from torch_boost.io.options import ReadOptions
from torch_boost.io.reader import TableFile
from torch_boost.io.training import TrainingTable, read_training_table

__all__ = [
    "ColumnType",
    "Features",
    "Kind",
    "Labelled",
    "ModelColumns",
    "ReadOptions",
    "TableFile",
    "TrainingTable",
    "Unlabelled",
    "read_training_table",
]
