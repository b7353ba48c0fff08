"""The command that reproduces published results, on stand-in files and with short ensembles."""

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from experiments import published, published_runs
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
    published.main([str(folder), "--out", str(out := folder / "out"), "--most-rounds", "5"])
    assert {file.stem for file in out.glob("*.png")} == set(published_runs.PARTS)
    assert capsys.readouterr().out == (out / "results.md").read_text()
    table = pd.read_csv(out / "results.csv", dtype=str, index_col=["Data", "Quantity"]).sort_index()
    tree = tb.DecisionTreeClassifier().fit(*noisy(60, 2))
    found = table.loc[[("course", "full Gini tree: test error")], ["Theirs", "Ours", "Verdict"]]
    assert found.to_numpy().tolist() == [["0.126", f"{1 - tree.score(*noisy(60, 2, seed=1)):.3f}", "**miss**"]]
    assert table.loc[[("letter", "1,000 boosted trees")], "Verdict"].tolist() == ["cut to 5"]


@pytest.mark.parametrize(
    ("share", "verdict"), [(0.087, "lower"), (0.089, "close"), (0.111, "close"), (0.113, "**miss**")]
)
def test_a_verdict_allows_two_standard_errors(share, verdict):
    assert published_runs.percent("", "", "10", share, 2500).verdict == verdict


def test_an_exact_figure_must_agree_in_its_last_digit():
    verdicts = [published_runs.exact("", "", *pair).verdict for pair in (("0.24", 0.244), ("0.24", 0.246), ("0", 0.01))]
    assert verdicts == ["same", "**miss**", "**miss**"]


def test_missing_files_and_a_used_folder_are_refused_before_any_work(folder, capsys):
    for data, message in ((folder / "course", "lacks course/train.dat"), (folder, "is in use")):
        with pytest.raises(SystemExit):
            published.main([str(data), "--out", str(folder)])
        assert message in capsys.readouterr().err
