"""Limits on size and memory, which are checked before anything is allocated."""

import psutil
import torch

MAX_ROWS = 2**31 - 1  # a row number shares an int32 with one flag
MAX_FEATURES = 2**21  # HashingVectorizer makes half as many
MAX_CLASSES = 10_000
MAX_CATEGORIES = 65_535  # with "missing", a uint16 code
MIN_IDS = 500  # a target with fewer distinct values than this is never taken for an identifier
MIN_CHECKED_BYTES = 2**24  # asking for the free memory costs more than a smaller fit


def check_shape(n_rows: int, n_features: int) -> None:
    """Refuse an empty or oversized table."""
    shape = (n_rows, n_features)
    if n_rows == 0:
        raise ValueError(f"X has no rows: found 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if n_features == 0:
        raise ValueError(f"X has no columns: found 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    check_size("X", n_rows, n_features)


def check_size(subject: str, n_rows: int, n_features: int) -> None:
    """Refuse more rows or columns than any model takes."""
    if n_rows > MAX_ROWS:
        raise ValueError(f"{subject} has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if n_features > MAX_FEATURES:
        raise ValueError(f"{subject} has {n_features:,} columns; the limit is {MAX_FEATURES:,}.")


def check_classes(subject: str, n_distinct: int, n_rows: int, way_out: str) -> None:
    """Refuse classes that are too many, or so many for the rows that they look like identifiers."""
    if n_distinct > MAX_CLASSES:
        raise ValueError(f"{subject} has {n_distinct:,} distinct values; the limit is {MAX_CLASSES:,}. {way_out}")
    if n_distinct >= MIN_IDS and 2 * n_distinct > n_rows:
        raise ValueError(
            f"{subject} has {n_distinct:,} distinct values in {n_rows:,} rows, so it looks like an ID; from "
            f"{MIN_IDS} values on, the limit is half the rows. {way_out}"
        )


def free_bytes(device: torch.device) -> float:
    """Return the free memory of `device`, or infinity for a kind of device that does not report it."""
    if device.type == "cpu":
        return psutil.virtual_memory().available
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return float("inf")


def check_memory(
    work: str,
    n_bytes: float,
    device: torch.device | str = "cpu",
    way_out: str = "Use fewer rows or columns, or a device with more memory.",
) -> None:
    """Refuse `work` if its estimate exceeds the free memory."""
    if n_bytes < MIN_CHECKED_BYTES:
        return

    free = free_bytes(torch.device(device))
    if n_bytes > free:
        raise MemoryError(
            f"{work} needs about {n_bytes / 1e9:,.2f} GB of memory, but {device} has {free / 1e9:,.2f} GB free. "
            + way_out
        )


def check_members(n_estimators: int, unit: str, min_bytes: int) -> None:
    """Refuse more members or rounds than would fit in memory even if each took only `min_bytes`."""
    n_bytes = min(int(n_estimators) * min_bytes, 1e300)  # a larger integer would overflow as a float
    check_memory(f"Holding {n_estimators:,} {unit}, however small,", n_bytes, way_out="Lower n_estimators.")


def check_draw(n_rows: int, device: torch.device | str = "cpu") -> None:
    """Refuse a bootstrap sample too large for a member that needs a copy of a row for each time it was drawn."""
    check_memory(f"A draw of {n_rows:,} rows", 32 * n_rows, device, "Lower max_samples.")
