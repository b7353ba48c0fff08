import torch_boost as tb


def test_fit_trains_the_auto_model_and_prints_its_leaderboard(cli, table):
    status, _, err = cli("fit train.csv --target label --model auto --no-nets --time-limit 600 --out m.safetensors")
    assert status == 0
    model = tb.load("m.safetensors")
    assert isinstance(model, tb.AutoClassifier)
    assert model.time_limit == 600
    assert model.score(table.drop(columns="label"), table["label"]) > 0.9
    assert [name for name in ("depthwise", "leafwise", "net ") if name in err] == ["depthwise", "leafwise"]


def test_a_time_limit_is_refused_for_another_model(cli, table):
    status, _, err = cli("fit train.csv --target label --time-limit 5")
    assert status == 1
    assert "pass --model auto" in err
