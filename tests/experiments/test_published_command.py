"""The command that reproduces published results, on stand-in files and with short ensembles."""

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from experiments.reproductions import published, published_runs, verdicts
from tests.tables import noisy


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "course").mkdir()
    for seed, part in enumerate(("train", "test")):
        X, y = noisy(60, 2, seed=seed)
        np.savetxt(tmp_path / "course" / f"{part}.dat", np.column_stack([X, 2 * y - 1]))
        X, y = noisy(90, 3, 3, seed)
        for name in ("letter", "satimage"):
            table = pd.DataFrame(X).assign(label=np.array(list("ABC"))[y])
            table.to_csv(tmp_path / f"{name}_{part}.csv.gz", index=False)
    return tmp_path


def test_ours_are_measured_and_written_beside_theirs(folder, capsys, monkeypatch):
    monkeypatch.setattr(published_runs, "COURSE_SEEDS", 2)
    monkeypatch.setattr(published_runs, "SPHERE_SEEDS", 1)
    out = folder / "out"
    published.main([str(folder), "--out", str(out), "--most-rounds", "5"])
    assert {file.stem for file in out.glob("*.png")} == set(published_runs.PARTS)
    assert capsys.readouterr().out == (out / "results.md").read_text()

    table = pd.read_csv(out / "results.csv", dtype=str, index_col=["Data", "Quantity"]).sort_index()
    tree = tb.DecisionTreeClassifier().fit(*noisy(60, 2))
    tree_error = 1 - tree.score(*noisy(60, 2, seed=1))
    cells = table.loc[[("course", "full Gini tree: test error")], ["Theirs", "Ours", "Verdict"]]
    assert cells.to_numpy().tolist() == [["0.126", f"{tree_error:.3f}", "**miss**"]]
    assert table.loc[[("letter", "1,000 boosted trees")], "Verdict"].tolist() == ["cut to 5"]


@pytest.mark.parametrize(
    ("fraction", "verdict"), [(0.087, "lower"), (0.089, "close"), (0.111, "close"), (0.113, "**miss**")]
)
def test_a_verdict_allows_two_standard_errors(fraction, verdict):
    assert verdicts.percent("", "", "10", fraction, 2500).verdict == verdict


@pytest.mark.parametrize(
    ("printed", "ours", "verdict"), [("0.24", 0.244, "same"), ("0.24", 0.246, "**miss**"), ("0", 0.01, "**miss**")]
)
def test_an_exact_figure_must_agree_in_its_last_digit(printed, ours, verdict):
    assert verdicts.exact("", "", printed, ours).verdict == verdict


def test_missing_files_and_a_used_folder_are_refused_before_any_work(folder, capsys):
    for data, message in ((folder / "course", "lacks course/train.dat"), (folder, "is in use")):
        with pytest.raises(SystemExit):
            published.main([str(data), "--out", str(folder)])
        assert message in capsys.readouterr().err
