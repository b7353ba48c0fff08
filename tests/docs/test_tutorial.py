import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from torch_boost.cli.main import main

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()


def run_command(line):
    program, *words = shlex.split(line)
    if program == "torch-boost":
        assert main(words) == 0, line  # in this process, since a new one spends seconds on imports
    else:
        subprocess.run([program, *words], check=True)


@pytest.mark.configs
def test_the_tutorial_leads_from_a_file_to_an_exported_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(text, "tutorial.md", "exec"), names)
        elif language == "yaml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        else:
            assert language == "sh"
            for line in text.splitlines():
                run_command(line)
    pyplot.close("all")

    runs = pd.read_csv("runs/comparison.csv")
    best = Path(runs.iloc[0, 0]).name
    assert len(runs) == 4
    assert runs["val_log_loss"].is_monotonic_increasing
    assert set(re.findall(r"run-\d+", PAGE)) == {best}

    test = pd.read_csv("test.csv")
    scored = pd.read_csv("scored.csv")
    assert scored["id"].equals(test["id"])
    assert (scored["prediction"] == test["diagnosis"]).mean() > 0.9
    blend = names["tb"].load("auto.safetensors")
    np.testing.assert_allclose(scored["proba_malignant"], blend.predict_proba(names["X"])[:, 1], atol=1e-5)

    malignant = names["model"].predict_proba(names["X"])[:, 1]
    np.testing.assert_allclose(names["probabilities"][:, 1], malignant, atol=1e-5)
    np.testing.assert_allclose(1 / (1 + np.exp(-names["values"].sum(1))), malignant, atol=1e-5)
    assert "SHAP" in Path("report.html").read_text(encoding="utf-8")
    assert all(Path(name).stat().st_size for name in ("runs/comparison.png", "first_row.png", "model.json"))
