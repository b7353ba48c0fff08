"""The rows that gradient boosting's leaves and categories need when their limits are "auto"."""

from torch_boost.ensembles.target_statistics.table import has_many_categories
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data

MAX_AUTO_LIMIT = 20  # the rows that a leaf needs by default, as does a category where a set is chosen from many
MAX_CATEGORY_LIMIT = 2  # for a category otherwise. What noise would gain is then guard enough
AUTO_DIVISORS = {"min_samples_leaf": 10, "min_samples_category": 20}  # of a small table's rows, for those limits


def auto_limit(name: str, data: Data, batch: Batch, subsample: float) -> list[int]:
    """Return each member's value for the argument `name`, which is one of `AUTO_DIVISORS`."""
    rows_per_round = batch.total_counts().double() * float(subsample)
    has_few_categories = name == "min_samples_category" and not has_many_categories(data)
    limit = MAX_CATEGORY_LIMIT if has_few_categories else MAX_AUTO_LIMIT
    return (rows_per_round // AUTO_DIVISORS[name]).clamp(1, limit).long().tolist()
