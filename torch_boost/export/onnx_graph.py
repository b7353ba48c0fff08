"""Building an ONNX graph, one operator at a time. A value is known by its name."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from torch_boost.data.conventions import LIGHTGBM, LIGHTGBM_ZERO, Conventions

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 18, ML_DOMAIN: 5}  # 5 is the first with sets of categories, and with sums in float64
IR_VERSION = 10  # that of ONNX 1.16, which brought it; runtimes refuse a later version than they know
ROWS = "rows"  # the size that varies from call to call

Value = str


class Graph:
    """The operators so far. The one input is `X` [rows, features], and `table` is that as float64."""

    def __init__(self, n_features: int, dtype: np.dtype) -> None:
        self.n_features = n_features
        self.dtype = dtype
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self.table = "X" if dtype == np.float64 else self.cast("X", np.float64)

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Add an operator, and return its result. An input that is not a `Value` is a constant."""
        return self.op_with_outputs(1, operator, *inputs, **attributes)[0]

    def op_with_outputs(self, n_outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add an operator that has several results."""
        name = f"{operator}_{len(self._nodes)}"
        results = [f"{name}_{index}" for index in range(n_outputs)]
        operands = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        self._nodes.append(helper.make_node(operator, operands, results, name, **attributes))
        return results

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.op("Cast", value, to=_element_type(dtype))

    def column(self, position: int) -> Value:
        """Return one column of the table [rows, 1]."""
        return self.op("Gather", self.table, [position], axis=1)

    def mark_missing(self, conventions: Conventions, categorical: Collection[int]) -> None:
        """Do to `table` what `conventions.with_missing` does."""
        if conventions.missing is None:
            return
        if conventions.library == LIGHTGBM:
            is_missing = self.op("LessOrEqual", self.op("Abs", self.table), LIGHTGBM_ZERO)
        else:
            is_missing = self.op("Equal", self.cast(self.table, np.float32), np.float32(conventions.missing))
        is_numeric = [position not in categorical for position in range(self.n_features)]
        self.table = self.op("Where", self.op("And", is_missing, is_numeric), np.nan, self.table)

    def output(self, name: str, value: Value, dtype: Any, row_shape: list[int]) -> None:
        """Make `value` [rows, *row_shape] an output of the graph."""
        self._nodes.append(helper.make_node("Identity", [value], [name], name))
        self._outputs.append(helper.make_tensor_value_info(name, _element_type(dtype), [ROWS, *row_shape]))

    def serialised(self, name: str, metadata: dict[str, str]) -> bytes:
        """Return the contents of the model's file."""
        rows = helper.make_tensor_value_info("X", _element_type(self.dtype), [ROWS, self.n_features])
        graph = helper.make_graph(self._nodes, name, [rows], self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, producer_name="torch_boost", opset_imports=opsets, ir_version=IR_VERSION)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _constant(self, values: Any) -> Value:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
