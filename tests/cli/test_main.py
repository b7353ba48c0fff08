import pytest

import torch_boost as tb
from torch_boost.cli.main import parse_arguments


@pytest.mark.parametrize(
    "overrides",
    [["--a.b", "3"], ["--a.b=3"], ["--a.b", "-1", "--c.d.e", "[1, 2]"], ["--model", "M", "--seed_everything", "3"]],
)
@pytest.mark.parametrize("position", [1, 2, 4])
def test_overrides_reach_run_wherever_they_stand(overrides, position):
    words = ["run", "config.yaml", "--out", "results"]
    args = parse_arguments(words[:position] + overrides + words[position:])
    assert (str(args.config), str(args.out), args.overrides) == ("config.yaml", "results", overrides)


@pytest.mark.parametrize("command", ["demo", "fit", "predict", "evaluate", "report", "run", "sweep", "compare"])
def test_every_command_has_help(cli, command):
    result = cli(f"{command} --help")
    assert result.status == 0
    assert result.out.startswith(f"usage: torch-boost {command}")


def test_the_command_prints_the_version_of_the_package(cli):
    assert cli("--version") == (0, f"torch-boost {tb.__version__}\n", "")


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("fit a.csv --n_estimators 5", "--n-estimators"),
        ("predict model a.csv --kep=id", "--keep"),
        ("run --resum a.yaml --out out", "--resume"),
        ("sweep a.yaml --dry_run", "--dry-run"),
    ],
)
def test_a_mistyped_flag_is_answered_with_the_likeliest(cli, command, meant):
    status, _, err = cli(command)
    assert status == 2
    assert err.endswith(f"Did you mean '{meant}'? See 'torch-boost {command.split()[0]} --help'.\n")
