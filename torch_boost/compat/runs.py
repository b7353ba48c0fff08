"""Lightning runs that began in format 1 or 2. They go on with the rows, and the metrics, that they had."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.compat.formats import State

Masks = dict[str, np.ndarray]  # [rows], for "train" and for each part that is held out

# The defaults that have become "auto" in format 3
_EARLIER_DEFAULTS = {
    "min_samples_leaf": 20,
    "min_samples_category": 20,
    "subsample": 1,
    "epochs": 20,
    "batch_size": 64,
    "lr": 0.003,
    "weight_decay": 0,
}


def is_default_as_before(name: str, saved: Any, value: Any, model_version: int) -> bool:
    """Say whether an argument is left at its default, as it was when an earlier format's checkpoint was `saved`."""
    argument = name.rpartition("__")[2]
    return model_version < 3 and value == "auto" and _EARLIER_DEFAULTS.get(argument, "auto") == saved


def run_progress(state: Mapping[str, Any]) -> State:
    """Return a checkpoint's or a pickled module's record of its run, with the keys that it has gained since."""
    if "checksums" in state:
        return dict(state)
    has_begun = state["n_rows"] is not None
    return {"checksum": None, **state, "checksums": {}, "min_rounds": 0, "earlier_release": has_begun}


def has_same_rows(progress: Mapping[str, Any], hash_sum: int, size: int, metrics: Mapping[str, float]) -> bool:
    """Say whether an earlier release's run was trained on the rows whose `hash_rows` add up to `hash_sum`.

    Format 1 has no checksum, and format 2's covers few columns. But only the rows that were held out give the
    recorded scores again, so the `metrics` of the model of this `size` are compared too.
    """
    if progress["checksum"] not in (None, hash_sum % 2**63):
        return False
    recorded = progress["scores"].get(size, {})
    for prefix in ("val", "test"):
        loss = f"{prefix}_log_loss" if f"{prefix}_log_loss" in recorded else f"{prefix}_error"
        if loss in recorded and loss in metrics and not math.isclose(metrics[loss], recorded[loss], rel_tol=1e-3):
            return False
    return True


def earlier_parts(parts: Mapping[str, Any]) -> State:
    """Return `TableData.parts` as those releases used them: no groups, and weights only for training."""
    without_groups = {name: part._replace(groups=None) for name, part in parts.items()}
    return {name: part if name == "train" else part._replace(weights=None) for name, part in without_groups.items()}


@dataclass(frozen=True)
class EarlierHoldOut:
    """The draw of those releases, in place of `lightning.split.HoldOut`."""

    fractions: dict[str, float]
    seed: int
    stratify: bool

    def of_tables(self, tables: Sequence[Any]) -> Masks:
        """Return the parts of all the `tables`' rows. Each file, and each rank's own table, was drawn by itself."""
        by_table = [self._of_table(table.y, table.groups) for table in tables]
        return {name: np.concatenate([masks[name] for masks in by_table]) for name in by_table[0]}

    def of_block(self, block: Any, first_row: int, n_rows: int) -> Masks:
        """Return the parts of one block of a generated table, whose last rows were held out."""
        return self._by_position(first_row + np.arange(len(block.y)), n_rows)

    def _of_table(self, y: np.ndarray, groups: np.ndarray | None) -> Masks:
        if groups is None:
            group_of_row = np.arange(len(y))
        else:
            group_of_row, _ = pd.factorize(pd.Series(groups.tolist()), use_na_sentinel=False)
        n_groups = int(group_of_row.max()) + 1

        positions = np.random.RandomState(self.seed).permutation(n_groups)[group_of_row]
        if self.stratify and groups is None:  # each class is spread evenly over the order
            by_class = pd.Series(positions).groupby(pd.factorize(y)[0])
            quantiles = (by_class.rank() - 0.5) / by_class.transform("size")
            positions = np.lexsort((positions, quantiles)).argsort()
        return self._by_position(positions, n_groups)

    def _by_position(self, positions: np.ndarray, n_positions: int) -> Masks:
        """The first positions went to training, the next to validation, and the last to testing."""
        sizes = {name: max(1, round(fraction * n_positions)) for name, fraction in self.fractions.items()}
        start = n_positions - sum(sizes.values())
        masks = {"train": positions < start}
        for name, size in sizes.items():
            masks[name] = (positions >= start) & (positions < start + size)
            start += size
        return masks
