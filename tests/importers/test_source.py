"""Files that are damaged, or are something else. These are written by hand, so they need neither library."""

import json
import pickle
import re

import numpy as np
import pytest

import torch_boost as tb
from torch_boost.importers import ubjson
from torch_boost.importers.files import load_any
from torch_boost.importers.source import library_of

LIGHTGBM_TEXT = """tree
num_tree_per_iteration=1
max_feature_idx=1
objective=regression
feature_names=a b
feature_infos=[0:9] 0:1:2

Tree=0
num_leaves=3
split_feature=0 1
split_gain=2 1
threshold=4.5 0
decision_type=10 1
left_child=-1 -2
right_child=1 -3
leaf_value=10 20 30
leaf_count=5 5 5
cat_boundaries=0 1
cat_threshold=4

end of trees
"""
XGBOOST_TREE = {
    "left_children": [1, -1, 3, -1, -1],
    "right_children": [2, -1, 4, -1, -1],
    "split_indices": [0, 0, 1, 0, 0],
    "split_conditions": [4.6, 9.5, 0, 29.5, 19.5],
    "default_left": [1, 0, 1, 0, 0],
    "loss_changes": [2, 0, 1, 0, 0],
    "sum_hessian": [15, 5, 10, 5, 5],
    "split_type": [0, 0, 1, 0, 0],
    "categories": [2],
    "categories_nodes": [2],
    "categories_segments": [0],
    "categories_sizes": [1],
    "tree_param": {"num_nodes": "5", "size_leaf_vector": "0"},
}
XGBOOST_MODEL = {"gbtree_model_param": {"num_trees": "1"}, "tree_info": [0], "trees": [XGBOOST_TREE]}
XGBOOST_TEXT = json.dumps(
    {
        "learner": {
            "attributes": {},
            "gradient_booster": {"name": "gbtree", "model": XGBOOST_MODEL},
            "learner_model_param": {"base_score": "5E-1", "num_class": "0", "num_feature": "2"},
            "objective": {"name": "reg:squarederror"},
        }
    },
    indent=1,
)
ROWS = [[4.5, 2], [np.nan, 0], [5, 2], [5, 1], [5, np.nan]]
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
each_text = pytest.mark.parametrize("text", [LIGHTGBM_TEXT, XGBOOST_TEXT], ids=["lightgbm", "xgboost"])


@pytest.fixture
def read(tmp_path):
    def imported(text):
        (tmp_path / "model").write_text(text)
        return load_any(tmp_path / "model", "cpu")

    return imported


@each_text
def test_a_file_with_only_the_oldest_fields_is_read(read, text):
    assert read(text).predict(ROWS).tolist() == [10, 10, 20, 30, 30]


@each_text
def test_a_file_that_is_cut_short_is_refused(read, text):
    for length in range(20, len(text) - 1, 13):
        with pytest.raises(ValueError, match="is damaged"):
            read(text[:length])


@each_text
@pytest.mark.filterwarnings("ignore:.*did not see")
def test_no_wrong_number_gets_past_the_checks(read, text):
    refusals = []
    for number in re.finditer(r"-?\d+(\.\d+)?", text):
        for wrong in ("-7", "3", str(2**62), "NaN"):
            try:
                model = read(text[: number.start()] + wrong + text[number.end() :])
            except ValueError as error:
                refusals.append(str(error))
            else:
                assert np.isfinite(model.predict(np.zeros((1, model.n_features_in_)))).all()
    assert len(refusals) > 50
    assert [message for message in refusals if not re.search("' (is damaged|cannot be imported): ", message)] == []


def test_a_lightgbm_tree_that_has_lost_a_digit_is_noticed(read):
    length = LIGHTGBM_TEXT.index("end of trees") - LIGHTGBM_TEXT.index("Tree=0")
    text = LIGHTGBM_TEXT.replace("\n\nTree=0", f"\ntree_sizes={length}\n\nTree=0")
    assert read(text).n_estimators == 1
    with pytest.raises(ValueError, match="do not have the lengths"):
        read(text.replace("20 30", "2 30"))


def test_binary_json_is_decoded_and_its_end_is_checked():
    contents = b"{i\x01a[#i\x02Si\x02hiTi\x01b[Zd\x3f\xc0\x00\x00]i\x01c[$I#i\x01\xff\xfe}"
    document = ubjson.loads(contents)
    assert document.pop("c").tolist() == [-2]
    assert document == {"a": ["hi", True], "b": [None, 1.5]}
    for length in range(len(contents)):
        with pytest.raises(ValueError, match=r"cut short|no known type"):
            ubjson.loads(contents[:length])


@pytest.mark.parametrize("importer", [tb.from_xgboost, tb.from_lightgbm])
def test_other_things_are_named_and_a_pickle_is_not_opened(tmp_path, importer):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "opened").mkdir, ()

    path = tmp_path / "model.json"
    with pytest.raises(FileNotFoundError, match="no model file"):
        importer(path)
    other = LIGHTGBM_TEXT if importer is tb.from_xgboost else XGBOOST_TEXT
    messages = {pickle.dumps(MakesFolder()): "is a pickle", other.encode(): "Use from_", b"": "save_model"}
    for contents, message in messages.items():
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            importer(path)
    assert not (tmp_path / "opened").exists()
    with pytest.raises(TypeError, match="not a dict"):
        importer({})


def test_a_safetensors_file_whose_length_spells_a_brace_is_ours():
    assert library_of(b"{L".ljust(8, b"\0") + b'{"__metadata__"') is None
