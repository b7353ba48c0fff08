import csv
import io
import os
import signal
import tracemalloc
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from torch_boost.io import delimited


@pytest.fixture
def model(cli, table):
    cli("fit train.csv --target label --model adaboost --out model")
    return tb.load("model")


def predictions(result):
    assert result.status == 0, result.err
    header, *rows = result.out.splitlines()
    assert header == "prediction"
    return rows


def test_columns_are_found_by_name_and_read_by_the_kinds_the_model_learned(cli, table, model):
    digits_only = table[table["zone"] == "01"]
    digits_only.assign(note="?!").iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", index=False, sep=";")
    expected = model.predict(digits_only.drop(columns="label"))
    assert predictions(cli("predict model new.csv")) == expected.tolist()


@pytest.mark.parametrize("name", ["train.csv", "new.parquet"])
def test_probabilities_follow_the_prediction_through_many_blocks(cli, table, model, monkeypatch, name):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    table.to_parquet("new.parquet")
    written = pd.read_csv(io.StringIO(cli(f"predict model {name} --proba").out))
    assert written.columns.tolist() == ["prediction", "proba_no", "proba_yes"]
    np.testing.assert_allclose(written.iloc[:, 1:], model.predict_proba(table.drop(columns="label")), atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["=1+1", "@cmd"], ["'=1+1", "'@cmd"]), (["-1", "+1"], ["-1", "1"]), (["0.0", "1.0"], ["0", "1"])],
)
def test_formulas_are_escaped_and_numbers_are_not(cli, labels, expected):
    Path("two.csv").write_text(f"x,y\n5,{labels[0]}\n6,{labels[1]}\n")
    cli("fit two.csv --target y --model stump --out model")
    assert predictions(cli("predict model two.csv")) == expected


def test_out_is_written_whole_or_not_at_all(cli, table, model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    assert cli("predict model train.csv --out out.csv.gz") == (0, "", "")
    assert len(pd.read_csv("out.csv.gz")) == 200
    before = Path("out.csv.gz").read_bytes()
    Path("bad.csv").write_text(Path("train.csv").read_text() + "old,1,x,no\n")
    result = cli("predict model bad.csv --out out.csv.gz")
    assert result.status == 1
    assert "line 202 has 'old'" in result.err
    assert Path("out.csv.gz").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["bad.csv", "model", "out.csv.gz", "train.csv"]


@pytest.mark.parametrize("name", ["out.csv.bz2", "out.csv.xz"])
def test_out_is_what_its_name_says(cli, model, name):
    assert cli(f"predict model train.csv --out {name}").status == 0
    assert pd.read_csv(name)["prediction"].tolist() == predictions(cli("predict model train.csv"))
    assert "written as CSV" in cli("predict model train.csv --out out.xlsx").err


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx"])
def test_a_row_of_missing_cells_keeps_its_place(cli, table, model, name):
    X = table.drop(columns="label").iloc[:20].drop(index=[0, 7, 8]).reindex(range(20))
    X.to_csv("new.csv", index=False)
    X.to_excel("new.xlsx", index=False)
    assert predictions(cli(f"predict model {name}")) == model.predict(X).tolist()


def test_out_never_replaces_the_model(cli, model):
    assert "would overwrite" in cli("predict model train.csv --out model").err


def test_a_table_given_as_the_model_is_one_message(cli, model):
    result = cli("predict train.csv model")
    assert result.status == 1
    assert result.err.startswith("error: ")


def test_files_without_a_header_may_leave_out_the_target(cli, table, model):
    expected = model.predict(table.drop(columns="label")).tolist()
    table[["label", "age", "pay", "zone"]].to_csv("bare.csv", index=False, header=False)
    table.drop(columns="label").to_csv("features.csv", index=False, header=False)
    cli("fit bare.csv --no-header --target 0 --model adaboost --out bare")
    for files in ("bare bare.csv", "bare features.csv", "model features.csv"):
        assert predictions(cli(f"predict {files} --no-header")) == expected


def test_a_model_fitted_on_arrays_takes_columns_in_order(cli, table):
    X = table[["age", "pay"]].to_numpy()
    y = (table["label"] == "yes").to_numpy()
    fitted = tb.AdaBoostClassifier().fit(X, y)
    fitted.save("model")
    table[["age", "pay"]].assign(y=y).to_csv("new.csv", index=False)
    assert predictions(cli("predict model new.csv --target y")) == list(map(str, fitted.predict(X)))
    assert f"{1 - fitted.score(X, y):.2%}" in cli("evaluate model new.csv --target y").out
    assert "taken in order" in cli("predict model new.csv").err


@pytest.mark.parametrize("kind", ["Voting", "Blending", "Stacking"])
@pytest.mark.parametrize(("role", "target"), [("Classifier", "label"), ("Regressor", "age")])
def test_a_blend_fitted_in_python_predicts_and_is_evaluated(cli, table, kind, role, target):
    X = table.drop(columns=target)
    y = table[target]
    members = [(f"depth{depth}", getattr(tb, f"DecisionTree{role}")(max_depth=depth)) for depth in (1, 2, 3)]
    blend = getattr(tb, kind + role)(members).fit(X, y)
    blend.save("model")
    assert predictions(cli("predict model train.csv")) == list(map(str, blend.predict(X)))
    score = f"R2 {blend.score(X, y):.4f}" if role == "Regressor" else f"{1 - blend.score(X, y):.2%}"
    assert score in cli("evaluate model train.csv").out


def test_several_targets_get_a_column_each(cli, table):
    model = tb.DecisionTreeRegressor(max_depth=2).fit(table[["pay"]], np.outer(table["age"], [1, -2]))
    model.save("model")
    written = pd.read_csv(io.StringIO(cli("predict model train.csv").out))
    assert written.columns.tolist() == ["prediction_0", "prediction_1"]
    np.testing.assert_allclose(written, model.predict(table[["pay"]]))


def test_one_quantile_of_several_targets_has_a_column_for_each(cli, table):
    model = tb.GradientBoostingRegressor(loss="quantile", n_estimators=2)
    model.fit(table[["pay"]], np.c_[table["age"], -table["age"]]).save("model")
    assert cli("predict model train.csv").out.splitlines()[0] == "prediction_0,prediction_1"


def test_a_regressor_has_no_probabilities(cli, table):
    cli("fit train.csv --target age --model stump --out model")
    assert "--proba does not apply" in cli("predict model train.csv --proba").err


def test_a_frame_with_numbered_columns_and_durations_is_read_as_python_saw_it(cli):
    frame = pd.DataFrame({0: ["a", "a", "b", "b"], 1: 0.5, 2: pd.to_timedelta([1, 2, 3, 4], "s")})
    tb.DecisionStumpClassifier().fit(frame[[1, 2]], frame[0]).save("model")
    frame.rename(columns=str).to_parquet("new.parquet")
    assert predictions(cli("predict model new.parquet")) == ["a", "a", "b", "b"]


def test_memory_does_not_grow_with_the_file(cli, table, model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 20_000)
    peaks = []
    for n_copies in (8, 40):
        pd.concat([table] * n_copies).to_csv("long.csv", index=False)
        tracemalloc.start()
        assert cli("predict model long.csv --proba --out out.csv").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_unseen_categories_count_as_missing_with_one_warning(cli, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    X = pd.DataFrame({"code": [1, 2, 3, None], "size": 0})
    tb.AdaBoostClassifier(categorical_features=["code"]).fit(X, ["a", "a", "a", "b"]).save("model")
    Path("new.csv").write_text("code,size\n02,0\n9,0\nother,0\n")
    result = cli("predict model new.csv")
    assert predictions(result) == ["a", "b", "b"]
    assert result.err.count("warning: ") == 1


def test_dates_are_ordered(cli):
    Path("days.csv").write_text("day,y\n2024-01-05,old\n2024-02-05,old\n2024-10-05,new\n2024-11-05,new\n")
    Path("later.csv").write_text("day\n25.12.2023\n31.12.2024\n")
    cli("fit days.csv --target y --model stump --out model")
    assert predictions(cli("predict model later.csv")) == ["old", "new"]


def test_evaluate_matches_labels_by_value_and_counts_unknown_ones_as_mistakes(cli):
    Path("two.csv").write_text("x,y\n5,-1\n6,1\n")
    Path("new.csv").write_text("y,x\n-1.0,5\n+1,6\n1,5\nother,6\n")
    cli("fit two.csv --target y --model stump --out model")
    result = cli("evaluate model new.csv")
    assert result.out.startswith("test error: 50.00% (2 of 4 rows)\n")
    assert "'other' on line 5" in result.err


def test_a_closed_pipe_is_quiet(cli, model):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, redirect_stdout(pipe):  # closing it flushes again, as Python does on exit
        assert cli("predict model train.csv") == (141, "", "")


@pytest.mark.parametrize(("trained", "given"), [("dates", "numbers"), ("numbers", "dates")])
def test_dates_and_numbers_are_not_taken_for_each_other(cli, trained, given):
    Path("dates.csv").write_text("day,y\n2024-01-05,old\n2024-11-05,new\n")
    Path("numbers.csv").write_text("day,y\n20240105,old\n20241105,new\n")
    cli(f"fit {trained}.csv --target y --model stump --out model")
    result = cli(f"predict model {given}.csv")
    assert (result.status, result.out) == (1, "")
    assert "Column 'day' holds" in result.err


@pytest.mark.parametrize("label", ["a\r=1+1", "a\r\n=1+1", "a\n=1+1", 'a",=1+1'])
def test_a_label_stays_one_cell_and_is_found_again(cli, label):
    X = pd.DataFrame({"x": [0, 1]})
    tb.DecisionTreeClassifier().fit(X, ["b", label]).save("model")
    X.assign(y=["b", label]).to_csv("x.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    assert cli("predict model x.csv --proba --out out.csv").status == 0
    with open("out.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["prediction", f"proba_{label}", "proba_b"], ["b", "0.0", "1.0"], [label, "1.0", "0.0"]]
    assert "0.00%" in cli("evaluate model x.csv --target y").out


def test_a_gzip_file_stores_its_own_name_and_a_stopped_command_leaves_nothing(cli, monkeypatch):
    tb.DecisionTreeClassifier().fit(pd.DataFrame({"x": [0, 1]}), [0, 1]).save("model")
    Path("x.csv").write_text("x\n0\n")
    cli("predict model x.csv --out out.csv.gz")
    assert Path("out.csv.gz").read_bytes()[10:].startswith(b"out.csv\0")
    monkeypatch.setattr(tb.DecisionTreeClassifier, "predict", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert cli("predict model x.csv --out other.csv").status == 143
    assert sorted(path.name for path in Path().iterdir()) == ["model", "out.csv.gz", "x.csv"]


def test_libsvm_rows_without_labels_are_predicted_and_nothing_else(cli):
    rows = ["1:1 3:2", "", "2:5", "qid:1 1:1 # note"]
    Path("train.svm").write_text("".join(f"{label} {row}\n" for label, row in zip("1021", rows, strict=True)))
    Path("new.svm").write_text("# heading\n" + "".join(f"{row}\n" for row in rows))
    assert cli("fit train.svm --model tree --task classification --out model").status == 0
    assert cli("predict model new.svm").out.split() == ["prediction", *"1021"]
    for command in ("fit new.svm", "evaluate model new.svm"):
        assert "This LIBSVM file has no labels" in cli(command).err
    Path("mixed.svm").write_text("1:1\n2:1\n1 1:1\n")
    assert "Line 1 is not a LIBSVM row" in cli("predict model mixed.svm").err


@pytest.mark.parametrize(
    ("header", "index", "name"), [("a,b,y", -1, "y"), ("a,b,y", -2, "b"), ("-1,b,y", -1, "-1")], ids=str
)
def test_a_negative_target_counts_from_the_end_under_a_header(cli, header, index, name):
    Path("train.csv").write_text(f"{header}\n" + "-1,-1,-1\n1,1,1\n" * 3)
    assert cli(f"fit train.csv --target {index} --model tree --out model").status == 0
    assert tb.load("model").target_name_ == name
    assert "0.00% (0 of 6 rows)" in cli(f"evaluate model train.csv --target {index}").out


def test_files_match_the_types_that_a_model_learned_in_python(cli):
    codes = np.arange(30) % 3
    X = pd.DataFrame({"level": pd.Categorical(np.float32([0.1, 0.2, 0.3])[codes]), "note": np.nan})
    X["wait"] = pd.to_timedelta(codes, "s")
    X["day"] = pd.Categorical(pd.to_datetime(codes, unit="D"))
    tb.DecisionTreeClassifier().fit(X, codes).save("model")
    X.assign(level=np.array([0.1, 0.2, 0.3])[codes], day=X["day"].astype("M8[ms]")).to_parquet("x.parquet")
    assert cli("predict model x.parquet") == (0, "prediction\n" + "0\n1\n2\n" * 10, "")
    X.assign(note="new").to_parquet("x.parquet")
    assert cli("predict model x.parquet").out == "prediction\n" + "0\n1\n2\n" * 10
    X.assign(wait=codes).to_parquet("x.parquet")
    assert "Column 'wait' holds numbers, but it held durations" in cli("predict model x.parquet").err


def test_records_of_a_binary_file_may_have_any_byte_order_and_unit(cli):
    records = np.zeros(30, [("code", ">i2"), ("shop", "S4"), ("hour", ">M8[h]"), ("y", ">u8")])
    records["code"] = np.arange(30)
    records["shop"] = [b"east", b"w"] * 15
    records["y"] = [0, 1] * 15
    np.save("rows.npy", records)
    assert "0.00%" in cli("fit rows.npy --target y --model stump --out model").out
    assert tb.load("model").categories_[1].tolist() == ["east", "w"]
