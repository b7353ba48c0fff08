"""How a fit's time and memory grow with the rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from experiments.benchmarks.measuring import extra_peak_bytes, in_fresh_process, seconds
from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table


def growth(title: str, model: Any, size: Size) -> Iterator[str]:
    """Compare the fits on one and ten million rows."""
    row_counts = (size.rows(1_000_000), size.rows(10_000_000))
    results = {n_rows: in_fresh_process(_measure_fit, model, n_rows) for n_rows in row_counts}
    first_time, _ = results[row_counts[0]]

    rows = [
        (f"{n_rows:,}", f"{time:.2f}", f"{time / first_time:.1f}", f"{memory:.2f}")
        for n_rows, (time, memory) in results.items()
    ]
    yield f"### Growth: 28 features, {title}"
    yield table(("Rows", "Fit, s", "Times the first", "Extra peak memory, in sizes of X"), rows)


def _measure_fit(model: Any, n_rows: int) -> tuple[float, float]:
    """Return one fit's seconds, and its extra peak memory in sizes of X."""
    model.fit(*make_table(5000))  # enough rows to start the threads

    X, y = make_table(n_rows)
    fit = partial(model.fit, X, y)
    times: list[float] = []
    peak_bytes = extra_peak_bytes(lambda: times.append(seconds(fit)))
    return times[0], peak_bytes / X.nbytes
