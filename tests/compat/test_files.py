"""The further files of release 1: subclasses, a pipeline, and the results of analyses."""

import json
import subprocess
import sys

import numpy as np
from sklearn.base import clone

import torch_boost as tb
from tests.compat.recording import NETS, as_plain, differences, table
from tests.compat.release_1 import CASES, RELEASE_1, pipeline

opened = RELEASE_1.opened


def test_a_fresh_process_opens_a_pickle_and_starts_the_command_line_without_matplotlib():
    X = CASES["bagged-nets"].new_rows().tolist()
    code = f"import pickle; print(pickle.load(open(0, 'rb')).predict_proba({X}).tolist())"
    code += "; import sys, torch_boost.cli.report; assert 'matplotlib' not in sys.modules"
    given = (RELEASE_1.folder / "pickles/bagged-nets.used.pkl").read_bytes()
    root = RELEASE_1.folder.parents[2]
    done = subprocess.run([sys.executable, "-c", code], input=given, capture_output=True, cwd=root)
    assert done.returncode == 0, done.stderr.decode()
    assert differences(json.loads(done.stdout), RELEASE_1.expected["models"]["bagged-nets"]["outputs"], NETS) == []


def test_a_subclass_keeps_its_own_methods_and_attributes():
    assert opened("pickles/subclass.pkl").n_rounds() == 3
    assert [member.n_rows_ for member in opened("pickles/bagged-subclass.pkl").estimators_] == [80, 80]


def test_a_pipeline_opens_and_its_clone_fits_like_a_new_pipeline():
    piped = opened("others/pipeline.pkl")
    X = table("numbers", 3, 9, 16)[0]
    assert differences(as_plain(piped.predict_proba(X)), RELEASE_1.expected["pipeline"]) == []
    refitted = clone(piped).fit(*table("numbers", 3))
    np.testing.assert_allclose(refitted.predict_proba(X), pipeline().predict_proba(X))


def test_the_results_of_analyses_open_as_their_public_types():
    found = opened("others/results.pkl")
    error = opened("others/error.pkl")
    assert {type(shape) for shape in found["shapes"].values()} == {tb.analysis.ShapeFunction}
    assert type(found["ambiguity"]) is tb.analysis.Ambiguity
    assert differences(as_plain(found), RELEASE_1.expected["results"]) == []
    assert (type(error), str(error)) == (tb.analysis.NotApplicableError, "It needs stumps.")


def test_an_opened_model_can_be_analysed():
    shapes = tb.analysis.shape_functions(opened("pickles/boosted-stumps.pkl"))
    split = tb.analysis.ambiguity(opened("pickles/regression-forest.pkl"), *CASES["regression-forest"].rows(9))
    assert differences(as_plain({"shapes": shapes, "ambiguity": split}), RELEASE_1.expected["results"]) == []
