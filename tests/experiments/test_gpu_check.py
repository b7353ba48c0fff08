import re
import sys
from importlib.util import find_spec

import pytest
import torch

from experiments.benchmarks.gpu import check, command, trees

TINY = ["--device", "cpu", "--scale", "1e-6", "--features", "2", "--rounds", "3"]


def run_check(tmp_path, *arguments):
    status = check.main([*TINY, "--out", str(tmp_path / "out.md"), "--workers", "1", *arguments])
    return status, (tmp_path / "out.md").read_text()


def parts_of(arguments):
    return arguments[arguments.index("--only") + 1 :]


def test_every_part_runs_without_the_optional_libraries(monkeypatch, capsys):
    for name in ("xgboost", "lightgbm", "jsonargparse"):
        monkeypatch.setitem(sys.modules, name, None)
    parts = [part for part in command.PARTS if part not in ("checks", "tuning")]
    status = command.main([*TINY, "--only", *parts])
    text = capsys.readouterr().out
    assert status == 0, text
    assert text.count("\n### ") == len(parts)
    assert re.search(r"a later round [\d.]+ ms.*Whole fits of 2 rounds.*Not installed.*XGBoost", text, re.DOTALL)
    for row in ("gentle", "discrete, reference path", "32", "cpu"):
        assert re.search(rf"^\| {row} \| .*?[\d.]+ \| [\d.]+ \|$", text, re.MULTILINE)


def test_other_tilings_and_xgboost_are_timed(triton_device, capsys):
    pytest.importorskip("xgboost")
    parts = ["boosting"]
    if triton_device.type == "cpu":  # on the CPU, Triton's kernels run only under its interpreter
        parts.append("tuning")
    assert command.main([*TINY, "--only", *parts]) == 0
    assert re.search(r"\| XGBoost \| [\d,]+ \| 6 \| host \| [\d.]+ ", capsys.readouterr().out)


def test_kernels_that_fail_their_check_are_named_and_the_other_parts_run(monkeypatch, capsys):
    monkeypatch.setattr(trees, "fault", lambda checker, device: "wrong" if checker is trees.check_trees else None)
    assert command.main([*TINY, "--only", "checks", "large"]) == 1
    wanted = r"check_search.*passed.*check_trees.*wrong.*### checks failed.*### A large table"
    assert re.search(wanted, capsys.readouterr().out, re.DOTALL)


def test_the_stages_cover_every_part_and_test_with_the_binned_trees_first(tmp_path, monkeypatch):
    commands = []

    def record(arguments, limit, output):
        commands.append(arguments)
        return check.PASSED

    monkeypatch.setattr(check, "run", record)
    status, _ = run_check(tmp_path)
    assert status == 0

    first_benchmark, first_tests, later_benchmark, later_tests = commands
    assert find_spec(f"{first_benchmark[0]}.__main__")
    assert parts_of(first_benchmark)[:2] == ["boosting", "atomics"]
    assert parts_of(first_benchmark) + parts_of(later_benchmark) == list(command.PARTS)

    tested = [word for word in first_tests if word.endswith(".py")]
    assert all((check.ROOT / path).is_file() for path in tested)
    assert [word for word in later_tests if word.endswith(".py")] == [f"--ignore={path}" for path in tested]


def test_a_failing_test_fails_the_check_and_results_are_written_as_they_come(tmp_path):
    written = f"open({str(tmp_path / 'out.md')!r}).read()"
    (tmp_path / "test_two.py").write_text(
        f"def test_one():\n    assert 1 + 1 == 3\ndef test_two():\n    assert 'F' in {written}[-9:]\n"
    )
    status, text = run_check(tmp_path, "--tests", f"'{tmp_path}'", "--only")
    assert status == 1
    assert re.search(r"no figure below is a GPU's.* torch 2\..* commit \S+", text)
    assert re.search(r"1 \+ 1.*1 failed, 1 passed.*Tests: failed", text, re.DOTALL)


def test_work_past_the_limit_is_stopped(tmp_path):
    status, text = run_check(tmp_path, "--limit", "0.1", "--commit", "0a1b2c3")
    assert status == 1
    assert text.count("ran out of time") == 4
    assert text.startswith("# GPU check of commit 0a1b2c3")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_without_a_gpu_the_check_refuses_to_start(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        check.main(["--out", str(tmp_path / "out.md")])
    assert "'cuda' cannot be used here" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_atomics_that_are_timed_all_arrive(triton_device):
    from experiments.benchmarks.gpu import atomics

    cells = torch.zeros((3, 4), dtype=torch.int64, device=triton_device)
    atomics.add_to_cells(cells, torch.tensor([0, 2, 2], dtype=torch.int32, device=triton_device))
    assert cells.T.tolist() == [[atomics.PASSES, 0, 2 * atomics.PASSES]] * 4
