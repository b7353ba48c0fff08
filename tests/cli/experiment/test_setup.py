"""A config constructs only the kinds of class that its keys are for, however the class gets into it."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("own_seeds")
CLASSES = "tests.cli.named_classes"
CONFIG = {"data": {"train": "iris"}, "model": {"class_path": "BaggingClassifier"}}
TRIPWIRE = {"class_path": f"{CLASSES}.Tripwire"}


def open_callback(**arguments):
    return {"class_path": f"{CLASSES}.OpenCallback", **arguments}


def in_the_file(key, value):
    section, name = key.split(".")
    return {**CONFIG, section: {**CONFIG.get(section, {}), name: value}}, ["run"]


def as_an_override(key, value):
    return CONFIG, ["run", f"--{key}", json.dumps(value)]


def in_a_sweep(key, value):
    return {**CONFIG, "sweep": {key: [value]}}, ["sweep"]


@pytest.fixture
def dry_run(cli):
    def dry_run(config, words):
        Path("a.yaml").write_text(json.dumps(config))
        return cli(f"{words[0]} a.yaml --dry-run", *words[1:])

    return dry_run


@pytest.mark.parametrize("route", [in_the_file, as_an_override, in_a_sweep])
@pytest.mark.parametrize(
    ("key", "value", "name"),
    [
        ("model.init_args", {"estimator": {"class_path": "logging.FileHandler", "init_args": ["x"]}}, "FileHandler"),
        ("data.train", TRIPWIRE, "Tripwire"),
        ("trainer.callbacks", [open_callback(init_args={"anything": {"a": [TRIPWIRE]}})], "Tripwire"),
    ],
    ids=["model", "data", "trainer"],
)
def test_an_unrelated_class_is_refused_by_name_without_being_called(route, key, value, name, dry_run, calls):
    status, out, err = dry_run(*route(key, value))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert name in err
    assert (calls, os.listdir()) == ([], ["a.yaml"])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("data.groups", json.dumps(TRIPWIRE), "data.groups takes plain values"),
        ("data.validation", [TRIPWIRE], "data.validation.0 takes plain values"),
        ("trainer.logger", TRIPWIRE, "Tripwire"),
        ("trainer.callbacks", {"class_path": f"{CLASSES}.make_callback"}, "is not a class"),
        ("trainer.callbacks", open_callback(dict_kwargs={"anything": TRIPWIRE}), "must be a Lightning callback"),
        ("trainer.callbacks", open_callback(init_args={"function": f"{CLASSES}.make_callback"}), "pass functions"),
    ],
    ids=["as text", "in a list", "as a logger", "a factory", "in dict_kwargs", "a function"],
)
def test_no_other_spelling_gets_past_the_check(key, value, message, dry_run, calls):
    status, _, err = dry_run(*in_the_file(key, value))
    assert (status, calls) == (1, [])
    assert message in err


def test_a_file_that_an_override_names_is_checked_too(dry_run, calls):
    Path("data.yaml").write_text(json.dumps({"train": TRIPWIRE}))
    assert "data.train takes plain values" in dry_run(CONFIG, ["run", "--data", "data.yaml"]).err
    assert calls == []


def test_lightnings_own_kinds_are_constructed(dry_run):
    trainer = {
        "accelerator": {"class_path": "CPUAccelerator"},
        "strategy": {"class_path": "DDPStrategy", "init_args": {"cluster_environment": "LightningEnvironment"}},
        "logger": {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}},
        "callbacks": ["ModelCheckpoint", "TQDMProgressBar", open_callback()],
        "profiler": {"class_path": "SimpleProfiler"},
        "plugins": ["TorchCheckpointIO"],
    }
    status, _, err = dry_run({**CONFIG, "trainer": trainer}, ["run"])
    assert (status, err) == (0, "")


@pytest.mark.parametrize(
    "words",
    [
        "--trainer.callbacks+=Timer",
        "--trainer.callbacks+=Timer --trainer.callbacks.duration 00:00:01:00 --trainer.callbacks.interval epoch",
        "--trainer.callbacks+=LearningRateMonitor --trainer.callbacks+=DeviceStatsMonitor",
        "--trainer.strategy DDPStrategy",
    ],
)
def test_a_class_whose_defaults_are_objects_is_printed_as_a_config_that_runs(words, dry_run, cli):
    status, out, err = dry_run(CONFIG, ["run", *words.split()])
    assert (status, err) == (0, "")
    Path("printed.yaml").write_text(out)
    assert cli("run printed.yaml --dry-run") == (0, out, "")
