"""The same seed fits the same model as in release 1."""

import pytest

from tests.compat import release_1 as old
from tests.compat.release_1 import CASES, differences, expected


@pytest.mark.parametrize("name", expected()["models"])
def test_every_kind_of_model_is_fitted_as_in_release_1(name):
    case = CASES[name]
    assert differences(old.record(case.fitted(), case.new_rows()), expected()["models"][name], case.tolerance) == []


@pytest.mark.parametrize("algorithm", expected()["boosters"])
def test_a_booster_steps_as_in_release_1(algorithm):
    assert differences(old.booster_record(old.booster(algorithm, 6)), expected()["boosters"][algorithm]["6"]) == []


@pytest.mark.parametrize("name", expected()["wide"])
def test_trees_on_a_large_awkward_table_are_grown_as_in_release_1(name):
    assert differences(old.wide_record(name), expected()["wide"][name]) == []
