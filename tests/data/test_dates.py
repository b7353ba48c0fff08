"""Dates, periods and times: one reading for typed columns and text, which the model remembers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import torch_boost as tb
from torch_boost.data.table import encode_table
from torch_boost.io import TableFile

DAYS = pd.Series(pd.date_range("2007-11-01", periods=90))
MOMENTS = DAYS + pd.to_timedelta(np.arange(90) * 17, "min")
MONTHS = pd.Series(pd.date_range("1998-01-01", periods=90, freq="MS"))
Y = np.arange(90.0)


def frame(values):
    return pd.DataFrame({"day": values})


def fit(X, **arguments):
    return tb.GradientBoostingRegressor(n_estimators=3, **arguments).fit(X, Y[: len(X)])


def microseconds(dates):
    return dates.dt.as_unit("us").astype("int64").tolist()


def encoded(X):
    return encode_table(X).values[:, 0].tolist()


DAY_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d-%m-%y", "%d-%b-%y", "%A, %B %d, %Y"]
TIME_FORMATS = ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT"]


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *((DAYS, form) for form in DAY_FORMATS),
        *((MOMENTS, form) for form in TIME_FORMATS),
        *((MONTHS, form) for form in ["%Y-%m", "%b-%y", "%B %Y", "%m/%Y"]),
        (MOMENTS.dt.tz_localize("America/St_Johns", ambiguous=False), "%Y-%m-%d %H:%M:%S%z"),
        (pd.Series(pd.date_range("1935-01-20", periods=70, freq="366D")), "%d/%m/%y"),
    ],
)
def test_text_is_read_as_the_dates_that_were_written(dates, form, tmp_path):
    text = dates.dt.strftime(form)
    frame(text).assign(y=1).to_csv(tmp_path / "t.csv", index=False)
    from_file = TableFile(tmp_path / "t.csv").read()[["day"]]
    cells = text.tolist()
    for X in (frame(text), pl.DataFrame({"day": cells}), pa.table({"day": cells}), np.array(cells)[:, None], from_file):
        assert encoded(X) == microseconds(dates)


def test_periods_and_times_of_day_keep_their_order():
    months = MONTHS.dt.to_period("M")
    for column in (months, months.astype(object), MONTHS.dt.date):
        assert encoded(frame(column)) == microseconds(MONTHS)
    quarters = MONTHS.dt.to_period("Q")
    assert encoded(frame(quarters.astype(str))) == microseconds(quarters.dt.start_time)

    clocks = MOMENTS.dt.time
    since_midnight = microseconds(MOMENTS - MOMENTS.dt.normalize())
    for X in (frame(clocks), pl.DataFrame({"day": clocks.tolist()}), frame(MOMENTS.dt.strftime("%I:%M %p"))):
        assert encoded(X) == since_midnight
    assert encoded(frame([str(length) for length in MOMENTS - DAYS[40]])) == microseconds(MOMENTS - DAYS[40])


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%y"])
def test_the_order_is_remembered_in_a_file_and_by_a_warm_start(form, tmp_path):
    text = frame(DAYS.dt.strftime(form))
    model = fit(text, warm_start=True)
    model.save(tmp_path / "m.safetensors")
    model.set_params(n_estimators=5).fit(text[:10], Y[:10])
    for known in (model, tb.load(tmp_path / "m.safetensors")):
        assert known.encode(text[8:9])[:, 0].tolist() == microseconds(DAYS[8:9])
        assert known.encode(frame(DAYS))[:, 0].tolist() == microseconds(DAYS)


def test_an_order_in_doubt_is_refused_with_advice_that_works():
    text = pd.Series(["01/02/2024", "03/04/2024"])
    with pytest.raises(ValueError, match=r"'day'.*dayfirst=True.*categorical_features"):
        fit(frame(text))
    with pytest.raises(ValueError, match=r"'day'.*dayfirst=True"):
        fit(frame(DAYS)).predict(frame(text))
    with pytest.raises(ValueError, match=r"'day'.*'11/25/2007'.*%d/%m/%Y"):
        fit(frame(DAYS.dt.strftime("%d/%m/%Y"))).predict(frame(["11/25/2007"]))
    assert fit(frame(text), categorical_features=["day"]).categories_[0].tolist() == text.tolist()


def test_a_stray_cell_is_named_and_a_missing_marker_is_missing():
    text = DAYS.astype(str).tolist()
    with pytest.raises(ValueError, match=r"'day'.*'soon'"):
        encoded(frame(["soon", *text]))
    np.testing.assert_array_equal(encoded(frame(["NA", None, *text])), [np.nan, np.nan, *microseconds(DAYS)])


@pytest.mark.parametrize(
    "codes",
    [
        ["12-34-56", "20-00-00", "12-01-05"],
        ["01-02-03", "04-05-06"],
        ["1.2.10", "1.10.12", "10.11.12"],
        ["2024.1.0", "2024.1.1", "2024.2.1"],
        [f"2021-03-{serial:02}" for serial in range(1, 45)],
        ["2010-11", "2011-12", "2012-13"],
    ],
)
def test_codes_that_look_like_dates_are_categories(codes, tmp_path):
    frame(codes).assign(y=1).to_csv(tmp_path / "t.csv", index=False)
    for X in (frame(codes), TableFile(tmp_path / "t.csv").read()[["day"]]):
        assert encode_table(X).schema.categories[0].tolist() == sorted(codes)


def test_a_time_zone_on_one_side_only_is_refused():
    zoned = MOMENTS.dt.tz_localize("Asia/Tokyo")
    model = fit(frame(zoned))
    for same in (zoned.dt.tz_convert("UTC"), zoned.astype(str), zoned.astype(object)):
        assert model.encode(frame(same))[:, 0].tolist() == microseconds(zoned)
    for naive in (MOMENTS, MOMENTS.astype(str)):
        with pytest.raises(ValueError, match=r"'day'.*tz_localize.'Asia/Tokyo'"):
            model.predict(frame(naive))
    with pytest.raises(ValueError, match="'day' had no time zone"):
        fit(frame(MOMENTS), warm_start=True).set_params(n_estimators=5).fit(frame(zoned), Y)


def test_a_schema_that_has_date_text_as_categories_or_no_zone_reads_as_it_did():
    text = frame(DAYS.astype(str))
    assert encode_table(text, ["day"]).schema.encode(text)[:, 0].tolist() == Y.tolist()
    unrecorded = replace(encode_table(frame(DAYS)).schema, date_styles={})
    assert unrecorded.encode(frame(DAYS.dt.tz_localize("UTC")))[:, 0].tolist() == microseconds(DAYS)
