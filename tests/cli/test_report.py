import pytest

import torch_boost as tb
from tests.plot.pages import Page

pytestmark = pytest.mark.usefixtures("undrawn")


def test_the_page_has_the_errors_that_evaluate_prints(cli, table, tmp_path):
    table[:50].assign(label="yes").to_csv("test.csv", index=False)
    cli("fit train.csv --target label --model adaboost --n-estimators 5 --out model.safetensors")
    assert cli("report model.safetensors train.csv --test test.csv --out page.html") == (0, "", "Saved page.html\n")
    page = Page(tmp_path / "page.html")
    assert {"Error by round", "VC bound", "ROC curve", "SHAP values", "Margins", "Hardest rows", "zone"} <= set(
        page.titles
    )
    for name, n_rows in (("train.csv", 200), ("test.csv", 50)):
        shown = page.words[page.words.index(f"Error on {name} ({n_rows} rows)") + 1]
        assert f" {shown} " in cli(f"evaluate model.safetensors {name}").out


def test_files_that_share_a_name_are_told_apart_and_classes_are_evaluated_on_the_test_rows(cli, tmp_path):
    for folder, rows in (("old", "0,a\n1,b\n"), ("new", "0,a\n1,a\n1,a\n1,a\n1,b\n")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "rows.csv").write_text(f"size,label\n{rows}")
    cli("fit old/rows.csv --target label --model stump --out old/model.safetensors")
    assert cli("report old/model.safetensors old/rows.csv --test new/rows.csv").status == 0
    words = Page(tmp_path / "report.html").words
    assert {"old/model.safetensors", "Error on old/rows.csv (2 rows)", "Error on new/rows.csv (5 rows)"} <= set(words)
    assert words[words.index("On new/rows.csv, the worst first.") + 5 :][:4] == ["a", "4", "75.00%", "b"]


def test_a_stray_label_is_a_mistake_that_is_listed_by_its_line(cli, tmp_path):
    tb.DecisionTreeClassifier().fit([[0], [1]], [0, 1]).save("model.safetensors")
    (tmp_path / "rows.csv").write_text("size,label\n0,0\n1,1\n1,oops\n0,0\n")
    result = cli("report model.safetensors rows.csv --target label")
    assert result.status == 0
    assert "count as mistakes" in result.err
    words = Page(tmp_path / "report.html").words
    assert "25.00%" in words
    assert words[words.index("oops") - 1] == "4"


def test_an_input_is_not_overwritten(cli, table):
    result = cli("report model.safetensors train.csv --out train.csv")
    assert result.status == 1
    assert "would overwrite" in result.err
