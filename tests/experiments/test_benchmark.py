import pytest
import torch

from experiments.benchmarks import command, sparse_words
from experiments.benchmarks.size import Size


def test_the_benchmark_reports_accuracy_beside_time(capsys):
    threads = ["--threads", str(torch.get_num_threads())]
    command.main(["--only", "fit", "ties", "small", "--scale", "0.001", "--rounds", "3", "--repeats", "1", *threads])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| gentle")]
    assert len(rows) == 4
    assert all(float(row[1]) > 0 and 30 < float(row[3].strip(" |")) <= 100 for row in rows)


def test_the_parts_for_trees_and_blends_compare_models_of_like_accuracy(capsys):
    threads = ["--threads", "1", "--scale", "0.002", "--rounds", "3", "--repeats", "1"]
    before = torch.get_num_threads()
    command.main(["--only", "bagged-stumps", "boosted-trees", "stacking", *threads])
    torch.set_num_threads(before)
    lines = capsys.readouterr().out.splitlines()
    ours, theirs = (
        [float(line.split("|")[-2]) for line in lines if line.startswith(f"| {name} ")]
        for name in ("torch_boost", "scikit-learn")
    )
    assert len(ours) == 3
    assert ours == pytest.approx(theirs, abs=8)


def test_word_counts_can_be_learned_as_well_as_by_the_peer():
    X, y = sparse_words.word_counts(300, sparse_words.COLUMNS)
    assert 95 < X.nnz / 300 < 105
    assert 0.4 < y.mean() < 0.6
    lines = list(sparse_words.against_baselines(sparse_words.FOREST, Size(0.005, 100, 1)))[1].splitlines()
    ours, theirs = (float(line.split("|")[-2]) for line in lines[2:])
    assert ours == pytest.approx(theirs, abs=12)


def test_the_parts_for_losses_give_each_library_the_same_loss(capsys):
    options = ["--threads", str(torch.get_num_threads()), "--scale", "0.002", "--rounds", "3", "--repeats", "1"]
    command.main(["--only", "gradient-regression", "gradient-torch-loss", *options])
    tables = [block.splitlines()[2:] for block in capsys.readouterr().out.split("\n\n") if block.startswith("| Model")]
    assert len(tables) == 3
    for rows in tables:
        ours, *others = (float(row.split("|")[-2]) for row in rows)
        assert others == pytest.approx([ours] * len(others), rel=0.1)
