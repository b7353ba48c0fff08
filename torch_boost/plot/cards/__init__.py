"""What a report says: cards of a few words with a figure or a table, by section.

To add a card, write a function that yields it, and list that in `SECTIONS`. For a model that the card does not suit,
the function yields nothing, or lets an analysis raise `NotApplicableError`.
"""

from collections.abc import Callable, Iterator

from torch_boost.plot.cards import errors, features, members
from torch_boost.plot.cards.base import Card, Subject

SECTIONS: dict[str, list[Callable[[Subject], Iterator[Card]]]] = {
    "Errors": [
        errors.error_curves,
        errors.loss_curves,
        errors.out_of_bag_curve,
        errors.vc_bound,
        errors.predictions_and_residuals,
        errors.quantile_coverage,
        errors.margins,
        errors.hardest_rows,
        errors.error_by_class,
    ],
    "Probabilities": [errors.probability_curves],
    "Members": [members.leaderboard, members.blend_members, members.ambiguity, members.disagreement],
    "Features": [features.importances, features.shap_values, features.decision_boundary],
    "What each feature adds to the score": [features.shape_functions],
    "Tree": [features.first_tree],
}
