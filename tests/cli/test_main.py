import pytest

from torch_boost.cli.main import parse_arguments


@pytest.mark.parametrize(
    "overrides",
    [["--a.b", "3"], ["--a.b=3"], ["--a.b", "-1", "--c.d.e", "[1, 2]"], ["--model", "M", "--seed_everything", "3"]],
)
@pytest.mark.parametrize("place", [1, 2, 4])
def test_overrides_reach_run_wherever_they_stand(overrides, place):
    words = ["run", "config.yaml", "--out", "results"]
    args = parse_arguments(words[:place] + overrides + words[place:])
    assert (str(args.config), str(args.out), args.overrides) == ("config.yaml", "results", overrides)


@pytest.mark.parametrize("command", ["demo", "fit", "predict", "evaluate", "report", "run", "sweep", "compare"])
def test_every_command_has_help(cli, command):
    result = cli(f"{command} --help")
    assert result.status == 0
    assert result.out.startswith(f"usage: torch-boost {command}")
