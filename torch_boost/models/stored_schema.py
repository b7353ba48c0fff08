"""A table's columns and a model's labels as the plain values that a state holds."""

from dataclasses import asdict
from typing import Any

import numpy as np

from torch_boost.data.conventions import Conventions
from torch_boost.data.date_text import DateStyle
from torch_boost.data.levels import Levels
from torch_boost.data.schema import Schema


def array_state(values: np.ndarray) -> dict[str, Any]:
    """Return a vector of labels or categories as plain values."""
    return {"dtype": "U" if values.dtype.kind == "U" else values.dtype.name, "values": values.tolist()}


def array_from_state(state: dict[str, Any] | np.ndarray) -> np.ndarray:
    """Rebuild what `array_state` returned. A pickle may hold the array itself."""
    if isinstance(state, np.ndarray):
        return state
    dtype = np.dtype(state["dtype"])
    if dtype.kind not in "biufUO" or dtype.itemsize > 16:
        raise ValueError(f"labels have the type {dtype}")
    values = np.array(state["values"], dtype)
    if values.ndim != 1:
        raise ValueError("labels are not a list")
    return values


def schema_state(schema: Schema) -> dict[str, Any]:
    """Return a table's columns as plain values."""
    state: dict[str, Any] = {
        "names": schema.names,
        "categories": [None if column is None else array_state(column) for column in schema.categories],
        "dates": list(schema.dates),
        "durations": None if schema.durations is None else list(schema.durations),
        "empty": list(schema.empty),
        "is_table": schema.is_table,
    }
    if schema.levels:
        state["ordered"] = [
            {"column": position, "levels": levels.names.tolist(), "codes": levels.codes.tolist()}
            for position, levels in sorted(schema.levels.items())
        ]
    if schema.identifiers:
        state["identifiers"] = list(schema.identifiers)
    if schema.conventions:
        state["conventions"] = asdict(schema.conventions)
    if schema.date_styles:
        state["date_styles"] = [
            {"column": position, **asdict(style)} for position, style in sorted(schema.date_styles.items())
        ]
    return state


def schema_from_state(state: dict[str, Any]) -> Schema:
    """Rebuild what `schema_state` returned."""
    durations = state.get("durations")
    return Schema(
        categories=[None if column is None else array_from_state(column) for column in state["categories"]],
        names=state["names"],
        dates=tuple(state["dates"]),
        durations=None if durations is None else tuple(durations),
        empty=tuple(state.get("empty", ())),
        is_table=bool(state.get("is_table", True)),
        levels={entry["column"]: _levels_from_state(entry) for entry in state.get("ordered", ())},
        identifiers=tuple(state.get("identifiers", ())),
        conventions=Conventions(**state["conventions"]) if "conventions" in state else None,
        date_styles={
            entry["column"]: DateStyle(entry["order"], entry["first_year"], entry["zone"])
            for entry in state.get("date_styles", ())
        },
    )


def _levels_from_state(state: dict[str, Any]) -> Levels:
    return Levels(np.array(state["levels"], object), np.array(state["codes"], np.float32))
