"""What release 2 was the first to store: gradient boosting, `as_module`, and how a model's file was read."""

import numpy as np
import pytest
from sklearn import metrics

from tests.compat.recording import as_plain, differences, repickled
from tests.compat.release_2 import AS_MODULE, CASES, RELEASE_2, command_record

STORED = ["pickles/{}.pkl", "saved/{}.safetensors"]


def output_changes(module, name, output):
    X = RELEASE_2.opened(f"pickles/{name}.pkl").encode(CASES[name].new_rows())
    return differences(as_plain(module(X)), RELEASE_2.expected["as_module"][f"{name}.{output}"])


def grown(name, file):
    model = RELEASE_2.opened(file.format(name))
    return CASES[name].fit(model.set_params(n_estimators=model.n_estimators + 2, warm_start=True))


@pytest.mark.parametrize(("name", "output"), AS_MODULE)
def test_what_as_module_returned_opens_and_can_be_pickled_again(name, output):
    module = RELEASE_2.opened(f"modules/{name}.{output}.pkl")
    assert output_changes(module, name, output) == []
    assert output_changes(repickled(module), name, output) == []


@pytest.mark.parametrize(("name", "output"), AS_MODULE)
def test_the_state_dict_of_as_module_loads_into_that_of_another_fit(name, output):
    module = CASES[name].fitted(seed=1).as_module(output)
    assert output_changes(module, name, output) != []
    module.load_state_dict(RELEASE_2.opened(f"states/{name}.{output}.pt"))
    assert output_changes(module, name, output) == []


@pytest.mark.parametrize("file", STORED)
@pytest.mark.parametrize("name", ["squared-error", "several-targets", "poisson", "multiclass"])
def test_the_rounds_of_a_warm_start_lower_the_loss_of_the_opened_model(name, file):
    model = grown(name, file)
    case = CASES[name]
    X, y = case.rows()
    if name == "multiclass":
        losses = [metrics.log_loss(y, stage) for stage in model.staged_predict_proba(X)]
    elif name == "poisson":
        losses = [metrics.mean_poisson_deviance(y, stage) for stage in model.staged_predict(X, offset=case.offset())]
    else:
        losses = [metrics.mean_squared_error(y, stage) for stage in model.staged_predict(X)]
    np.testing.assert_allclose(model.loss_curve_, losses, rtol=1e-5)
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("file", STORED)
def test_a_warm_start_extends_the_validation_curves(file):
    now = grown("validation-curves", file).evals_result_
    then = RELEASE_2.expected["models"]["validation-curves"]["evals_result_"]
    assert list(then) == ["validation_0", "validation_1"]
    for name, curves in then.items():
        for measure in ("error", "score"):
            assert len(now[name][measure]) == len(curves[measure]) + 2
            np.testing.assert_allclose(now[name][measure][:-2], curves[measure], rtol=1e-5)


def test_a_pickle_keeps_a_torch_loss_and_a_file_asks_for_it():
    case = CASES["torch-loss"]
    pickled = RELEASE_2.opened("pickles/torch-loss.pkl")
    assert pickled.loss is case.unfitted().loss
    assert pickled.scoring is case.unfitted().scoring
    with pytest.raises(ValueError, match=r"set_params\(loss="):
        case.fit(RELEASE_2.opened("saved/torch-loss.safetensors"))


def test_a_subclass_keeps_its_own_methods_arguments_and_attributes():
    assert RELEASE_2.opened("pickles/subclass.pkl").describe() == "3 rounds on 80 rows, in m"


def test_a_model_of_the_command_line_reads_new_files_with_its_read_options_and_offset():
    assert differences(command_record(RELEASE_2.folder / "fit/model.safetensors"), RELEASE_2.expected["fit"]) == []


@pytest.mark.parametrize("file", ["fit/model.safetensors", "fit/model.pkl"])
def test_read_options_and_the_offset_last_through_pickling_and_saving_again(file, tmp_path):
    repickled(RELEASE_2.opened(file)).save(tmp_path / "again.safetensors")
    assert differences(command_record(tmp_path / "again.safetensors"), RELEASE_2.expected["fit"]) == []
