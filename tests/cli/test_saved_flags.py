"""A model reads later files with the flags that it was fitted with."""

import pickle
from pathlib import Path

import pandas as pd
import pytest

import torch_boost as tb
from torch_boost.io import ReadOptions

PREDICTED = "prediction\na\nb\n"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("x,y\n-9,a\n1,b\n", "--missing=-9"),
        ("x;y\n1.000;a\n2.000;b\n", "--thousands . --separator ';'"),
        ("x,y\n01/02/24,a\n02/01/24,b\n", "--date-format %d/%m/%y"),
        ("x,y\nNA,a\nEU,b\n", "--not-missing NA"),
        ("x,y\né,a\ne,b\n", "--encoding cp1252"),
        ("x,y\nkg,\n1,a\n2,b\n", "--units-row"),
        ("a title\n1:a\n2:b\n", "--no-header --skip-rows 1 --separator :"),
    ],
)
def test_the_training_file_is_read_again_without_flags(cli, text, flags):
    Path("rows").write_text(text, encoding="cp1252")
    assert cli(f"fit rows --target -1 --model stump --out model {flags}").status == 0
    result = cli("predict model rows")
    assert result.out == PREDICTED
    unannounced = {word for word in flags.split() if word.startswith("--") and word not in result.err}
    assert unannounced <= {"--separator"}  # which may be detected
    assert "0.00%" in cli("evaluate model rows").out


@pytest.mark.parametrize("flags", ["", "--missing ?", "--no-saved-flags"])
def test_a_flag_replaces_the_saved_one(cli, flags):
    Path("rows").write_text("x,y\n-9,a\n1,b\n2,b\n8,a\n")
    cli("fit rows --target y --model stump --missing=-9 --out model")
    assert cli(f"predict model rows {flags}").out.split()[1] == ("b" if flags else "a")


@pytest.mark.parametrize(
    ("saved", "later"), [("cp1252", "utf-8"), ("cp1252", "utf-16"), ("utf-8", "cp1252"), ("utf-16", "utf-8")]
)
def test_a_saved_encoding_does_not_garble_a_file_that_shows_another(cli, saved, later):
    Path("rows").write_text("x,y\né,a\nü,b\n", encoding=saved)
    Path("new").write_text("x\né\nü\n", encoding=later)
    cli(f"fit rows --target y --model stump --encoding {saved} --out model")
    assert cli("predict model new") == (0, PREDICTED, "")


@pytest.mark.parametrize("later", ["cp1252", "utf-8"])
def test_all_of_a_file_decides_whether_the_saved_encoding_applies(cli, monkeypatch, later):
    Path("rows").write_text("x,y\ne,a\né,b\nu,a\n", encoding="cp1252")
    cli("fit rows --target y --model stump --encoding cp1252 --out model")
    monkeypatch.setattr("torch_boost.io.text.SAMPLE_BYTES", 20)
    Path("new").write_text("x\n" + "e\n" * 100 + "é\n", encoding=later)
    assert cli("predict model new").out.split() == ["prediction", *"a" * 100, "b"]


def test_a_model_remembers_the_decimal_mark_that_was_detected(cli):
    Path("rows").write_text("x;y\n2,5;a\n1.500,5;b\n")
    Path("new").write_text("x;y\n1,400;\n1.400;\n")
    cli("fit rows --target y --model stump --out model")
    assert cli("predict model new") == (0, PREDICTED, "")


def test_a_flag_wins_even_with_its_usual_value_or_over_its_rival(cli):
    Path("rows").write_text('é,y\n"1,000",a\n"2,000",b\n', encoding="cp1252")
    cli("fit rows --target y --model stump --encoding cp1252 --thousands , --out model")
    Path("new").write_text("é;z\n1000,5;\n2000,5;\n", encoding="utf-8")
    assert cli("predict model new --encoding utf-8 --decimal ,") == (0, PREDICTED, "")


@pytest.mark.parametrize(
    ("text", "flags", "tidy"),
    [
        ("title\nx:y\nkg:\n1:a\n2:b\n", "--skip-rows 1 --units-row --separator :", "x,y\n1,a\n2,b\n"),
        ("x,y\n1,a\n2,b\n", "--no-header --skip-rows 1", "1,a\n2,b\n"),
    ],
)
def test_a_tidier_file_loses_no_row(cli, text, flags, tidy):
    Path("rows").write_text(text)
    Path("tidy").write_text(tidy)
    cli(f"fit rows --target -1 --model stump --out model {flags}")
    assert cli("predict model tidy").out == cli("predict model rows").out == PREDICTED


def test_the_flags_last_until_another_fit(cli):
    Path("rows").write_text("x,y\n-9,a\n1,b\n")
    cli("fit rows --target y --missing=-9 --out model")
    model = pickle.loads(pickle.dumps(tb.load("model")))
    assert model.read_options_ == ReadOptions(missing=("-9",))
    assert model.fit(pd.DataFrame({"x": [0, 1]}), [0, 1]).read_options_ is None


@pytest.mark.usefixtures("own_seeds", "blank_curves")
def test_a_run_saves_its_read_options(cli):
    Path("rows").write_text("x,y\n-9,a\n1,b\n2,b\n8,a\n")
    data = "{train: rows, target: y, read_options: {missing: ['-9']}}"
    Path("config.yaml").write_text(f"data: {data}\nmodel: {{class_path: DecisionStumpClassifier}}\n")
    assert cli("run config.yaml --out out").status == 0
    assert cli("predict out/model.safetensors rows").out.split() == ["prediction", *"abba"]
