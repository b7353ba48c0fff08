"""A folder of Parquet files gives what one file of the same rows does."""

import numpy as np
import pandas as pd
import pytest

from torch_boost.data.streams import TableStream

FIT = "--target label --n-estimators 3 --seed 0"


@pytest.fixture
def files(tmp_path, table):
    """The table, with columns that only all their rows explain, as whole.parquet and in the folder parts."""
    rows = np.arange(len(table))
    table = table.assign(
        id=rows,
        blank=np.nan,
        late=np.where(rows < 70, None, np.where(rows % 2, "odd", "even")),
        code=np.where(rows < 70, "7", np.array(["abc", "de", "f"])[rows % 3]),
        amount=[f"{row % 9}.5" for row in rows],
        day=[f"{1 + row // 8:02}/03/2021" for row in rows],
        size=pd.Categorical.from_codes(rows % 3, ["S", "M", "L"], ordered=True),
        email=[f"user{row}@example.org" for row in rows],
        w=rows % 4,
        exposure=np.sin(rows),
    )
    table.to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "parts").mkdir()
    for first in range(0, len(table), 70):
        table[first : first + 70].to_parquet(tmp_path / "parts" / f"{first:03}.parquet")


def outputs(cli, data, flags):
    fit = cli(f"fit {data} {FIT} {flags} --test {data} --out model")
    assert fit.status == 0, fit.err
    summary = [line for line in fit.err.splitlines() if data not in line]
    predictions = cli(f"predict model {data} --proba --keep id")
    evaluation = cli(f"evaluate model {data}")
    assert (predictions.status, evaluation.status) == (0, 0)
    return summary, fit.out.splitlines()[:-1], predictions.out, evaluation.out


def test_gradient_boosting_streams_a_folder(cli, files, monkeypatch):
    monkeypatch.delattr(TableStream, "whole")
    flags = "--model gradient-boosting --weight w --offset exposure --validation 0.2 --groups id --categorical age"
    assert outputs(cli, "parts", flags) == outputs(cli, "whole.parquet", flags)


def test_another_model_reads_it_into_memory(cli, files):
    assert outputs(cli, "parts", "--model forest") == outputs(cli, "whole.parquet", "--model forest")


def test_a_file_that_is_no_parquet_is_named(cli, files, tmp_path):
    (tmp_path / "parts" / "notes.txt").write_text("These are the rows of March.")
    result = cli(f"fit parts {FIT}")
    assert result.status != 0
    assert "notes.txt' is damaged" in result.err


def test_a_config_streams_a_folder(cli, files, tmp_path, own_seeds, blank_curves, monkeypatch):
    whole = TableStream.whole

    def only_held_out_rows(stream):
        assert len(stream) < 50
        return whole(stream)

    monkeypatch.setattr(TableStream, "whole", only_held_out_rows)
    for data in ("parts", "whole.parquet"):
        (tmp_path / "config.yaml").write_text(
            "seed_everything: 0\n"
            "model: {class_path: GradientBoostingClassifier, init_args: {n_estimators: 2}}\n"
            f"data: {{train: {data}, target: label, validation: 0.2, test: 0.1}}\n"
        )
        result = cli(f"run config.yaml --out run-{data}")
        assert result.status == 0, result.err
    from_parts, from_whole = (cli(f"predict {run}/model.safetensors parts --proba") for run in tmp_path.glob("run-*"))
    assert from_parts.status == 0
    assert from_parts.out == from_whole.out
