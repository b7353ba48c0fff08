"""Files as people save them give the clean file's table, or a message that names the cause."""

import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest

from tests.io.frames import values
from torch_boost.data.limits import MAX_FEATURES
from torch_boost.io import Kind, ReadOptions, TableFile, delimited, text

CLEAN = "age,pay,city,label\n31,1200.5,New York,yes\n45,-0.25,Paris,no\n27,,São Paulo,yes\n"
EXPECTED = {
    "age": [31, 45, 27],
    "pay": [1200.5, -0.25, None],
    "city": ["New York", "Paris", "São Paulo"],
    "label": ["yes", "no", "yes"],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def opened(tmp_path):
    def open_text(content, expected_names=("label",), **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return TableFile(path, ReadOptions(**options), expected_names)

    return open_text


def column(*cells, separator=","):
    """Return the text of a file whose column x has these cells."""
    return f"x{separator}label\n" + "".join(f"{cell}{separator}a\n" for cell in cells)


SAME_TABLE = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "Windows CSV": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "Unicode Text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16, compressed": gzip.compress(("\ufeff" + CLEAN).encode("utf-16-be")),
    "accounting format": CLEAN.replace("1200.5", '" $1,200.50 "').replace("-0.25", " $(0.25)"),
    "euros": SEMICOLONS.replace("1200,5", "1.200,50 €").replace("-0,25", "-0,25 €").encode("cp1252"),
    "totals": CLEAN + "103,1200.25,Total,\n",
    "totals labelled among numbers": CLEAN + "Total:,1200.25,,\n",
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "whitespace": 'age  pay city\tlabel\n 31 1200.5 "New York" yes \n45 -0.25 Paris no\n27 ? "São Paulo" yes\n',
    "spaces round cells": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",Paris", ', "Paris"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty rows": "\n" + CLEAN.replace("yes\n", "yes\n\n  \n"),
    "rows of separators": CLEAN + ",,,\n,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "title": "Pay by city, 2024\n\n" + CLEAN,
    "padded title": "label,,,\nExported,2024-01-05,,\n,,,\n" + CLEAN,
    "group names": "person,person,place,outcome\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "question mark": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ", NA,"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "en dash": CLEAN.replace("-", "\u2013"),
    "invisible marks": CLEAN.replace("45", "\u200e45\u200b"),
    "separator after the rows only": CLEAN.replace("yes\n", "yes,\n").replace("no\n", "no,\n"),
    "R's row names": 'age pay city label\n1 31 1200.5 "New York" yes\n2 45 -0.25 Paris no\n3 27 NA "São Paulo" yes\n',
    "numpy's header": '# age pay city label\n31 1200.5 "New York" yes\n45 -0.25 Paris no\n27 nan "São Paulo" yes\n',
    "decomposed accent": CLEAN.replace("ã", "a\u0303"),
    "unnamed index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ordinary_variants_give_the_clean_table(opened, content):
    frame = opened(content).read()
    assert values(frame) == EXPECTED
    assert [dtype.kind for dtype in frame.dtypes] == ["i", "f", "O", "O"]


REFUSED = {
    "stray word": (CLEAN.replace("45", "unknwn"), "'age' holds numbers, but line 3 has 'unknwn'.*--missing unknwn"),
    "units row": (CLEAN.replace("label\n", "label\nyears,EUR,,\n"), "line 2 has 'years'.*--units-row"),
    "repeated header": (CLEAN + CLEAN, "line 5 has 'age'"),
    "mostly dashes": (column("-", "-", "-", "-", 1, 2), "line 2 has '-'"),
    "two currencies": (column("$5", "€6"), "different units: line 2 has '.5', but line 3 has '€6'"),
    "percentages and bare numbers": (column("5%", "6.5"), "different units"),
    "two units": (column("5 kg", "6 lb"), "different units"),
    "a multiplier": (column("$5", "$6", "$7k"), "line 4 has '.7k'. Write it as a plain number"),
    "two signs": (column(1, 2, "(-3)"), "line 4 has '.-3.'"),
    "uneven groups": (column(1.5, '"12,34.5"'), "line 3 has '12,34.5'"),
    "quoted comma that may group": (column('"1,234"', 7), "--thousands ',' or --decimal ','"),
    "euros that may be grouped": (column("1.234 €", "7 €"), "--thousands '.' or --decimal '.'"),
    "points beside bare integers": (column(950, "1.500", separator="\t"), "--thousands '.' or --decimal '.'"),
    "a late point that may group": (column(*range(999), "1.234", separator=";"), "line 1001 has '1.234'"),
    "hexadecimal": (column(1, 2, "0x10"), "line 4 has '0x10'"),
    "one decimal comma": (column(1.5, '"2,5"'), "line 3 has '2,5'.*--decimal"),
    "comma that may group": (column("1,234", "2,500", separator=";"), "--thousands ',' or --decimal ','"),
    "point that may group": (column("999", "1.234", separator=";"), "'1.234'.*--thousands '.' or --decimal '.'"),
    "spreadsheet error": (column(1, "#DIV/0!"), "--missing '#DIV/0!'"),
    "integer beyond 64 bits": (column(1, 10**20), "line 3, too long"),
    "totals": ("city,label\nParis,1\nRome,0\nTotal,7\n", "line 4.*totals.*--categorical city"),
    "short row between spaces": ("a b label\n1 2 x\n3 4 y\n5 z\n", "Line 4 has 2 cell"),
    "cut short": (CLEAN + "1,2", "middle of line 5"),
    "long row": (CLEAN.replace("New York", "York, UK"), "Line 2 has 5 cell"),
    "open quote": (CLEAN.replace(",no", ',"no'), "Line 3 opens a quote"),
    "two open quotes": (CLEAN.replace(",yes", ',"yes'), "Line 2 opens a quote"),
    "duplicate names": (CLEAN.replace("pay", "age"), "2 columns are named 'age'"),
    "no header": ("1.5,7,1\n2.5,8,0\n", "--no-header"),
    "header only": ("age,label\n", "no rows"),
    "empty": ("", "empty"),
    "Shift JIS": (column("東京、大阪").encode("cp932"), "--encoding cp932"),
    "utf-16 without its mark": (column(1).encode("utf-16-le"), "--encoding utf-16-le"),
    "cut bzip2": (bz2.compress(CLEAN.encode())[:-12], "cut short"),
    "damaged xz": (lzma.compress(CLEAN.encode())[:30] + bytes(90), "damaged"),
    "old workbook": (b"\xd0\xcf\x11\xe0rest", "Save it as .xlsx"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "cut short"),
    "zip archive": (b"PK\x03\x04rest", "workbook.*Parquet"),
    "arff": ("% note\n@RELATION x\n@data\n1,2\n", "ARFF.*CSV"),
    "web page": ("<!DOCTYPE html>\n<html>\n", "HTML"),
    "title that names the target": ("a,b,c,label\n" + CLEAN, "line 2 has 'age'.*--skip-rows 1"),
    "decimal commas between spaces": ("1,5 7 1\n2,5 8 0\n", "--separator whitespace"),
    "unquoted decimal commas after a counter": ("id,x,label\n1,1,5,a\n2,2,5,b\n3,0,5,a\n", "Line 2 has 4 cell"),
    "two-digit years": (column("01/02/24", "03/04/24"), "--date-format"),
    "a word among dates": (column("2024-01-05", "2024-01-06", "today"), "line 4 has 'today'"),
    "too many columns": ("a," * (MAX_FEATURES + 1) + "label\n", f"limit is {MAX_FEATURES:,}"),
    "day or month first": (column("01/02/2024", "03/04/2024"), "--date-format '%d/%m/%Y' or"),
    "impossible date": (column("2024-01-05", "2024-02-30"), "line 3 has '2024-02-30'"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_doubtful_files_are_refused_with_the_cause(opened, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        opened(content).read()


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (column(1, "unknwn"), {"missing": ("unknwn",)}, [1, None]),
        (column(1.5, "-999.0"), {"missing": ("-999",)}, [1.5, None]),
        (column("EU", "NA"), {"not_missing": ("NA",)}, ["EU", "NA"]),
        (column('"1,234.5"', 7), {"thousands": ","}, [1234.5, 7]),
        (column("1.234,5", "2.000", separator=";"), {"thousands": "."}, [1234.5, 2000]),
        (column("1\u00a0234,5", 7, separator=";"), {"thousands": " "}, [1234.5, 7]),
        (column("1,234", separator=";"), {"decimal": ","}, [1.234]),
        (column("é").encode("cp1252"), {"encoding": "cp1252"}, ["é"]),
        (column("é").encode("utf-16"), {"encoding": "utf-16"}, ["é"]),
        ("x,label,note\n" + column(4), {"skip_rows": 1}, [4]),
        (column("01/02/2024"), {"date_format": "%d/%m/%Y"}, [pd.Timestamp(2024, 2, 1)]),
        (column("1,5", "2.500", separator=";"), {}, [1.5, 2500]),
        (column('"$1,234"', "-$5", "$-6", "($7)", "8-", "$ -  ", 9), {}, [1234, -5, -6, -7, -8, 0, 9]),
        (column("7.1%", "(2%)", "0", ""), {}, [0.071, -0.02, 0, None]),
        (column('"4,5 %"', '"12,25 %"'), {}, [0.045, 0.1225]),
        (column('"1,234,567"', '"1,234"'), {}, [1234567, 1234]),
        (column('"₹12,34,567.50"'), {}, [1234567.5]),
        (column("Fr. 1'234.50", "Fr.\u00a0-5", separator=";"), {}, [1234.5, -5]),
        (column("R$ 1.234,5", "R$ 2.000", separator=";"), {}, [1234.5, 2000]),
        (column("1\u202f234,5 EUR", separator="\t"), {}, [1234.5]),
        (column("1.234", "2.500", separator="\t"), {}, [1.234, 2.5]),
        (column(*range(300), "0,5", separator=";"), {}, [*range(300), 0.5]),
        ('x,y,label\n"1,234",0.5,a\n', {}, [1234]),
        (column(*(f"{n}.5kg" for n in range(20))), {}, [n + 0.5 for n in range(20)]),
        (column("1 year", "2 years", "10+ years"), {}, ["1 year", "2 years", "10+ years"]),
        (column("µ°", "±§", "½×"), {}, ["µ°", "±§", "½×"]),  # noqa: RUF001
        (column("µ°", "±§", "€‰").encode("cp1252"), {}, ["µ°", "±§", "€‰"]),
        (column("Омск").encode("cp1251"), {"encoding": "cp1251"}, ["Омск"]),
        (column("kg", 4), {"units_row": True}, [4]),
        (("\ufeff" + column(4)).encode("utf-16-le"), {"encoding": "utf-16-le"}, [4]),
        (column("2024-01", "2023-12"), {}, [pd.Timestamp(2024, 1, 1), pd.Timestamp(2023, 12, 1)]),
        (column("2011-12", "2012-13"), {}, ["2011-12", "2012-13"]),
        (column("TRUE", "false", ""), {}, [1, 0, None]),
        (column('"two\nlines"', '"a ""b"", c"'), {}, ["two\nlines", 'a "b", c']),
    ],
)
def test_a_column_is_read_as_its_options_say(opened, content, options, expected):
    assert values(opened(content, **options).read())["x"] == expected


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y %H:%M",
        "%d %b %Y",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%d %H:%M:%S UTC",
    ],
)
def test_dates_with_one_possible_reading_are_dates(opened, form):
    days = [pd.Timestamp(2024, 1, 2), pd.Timestamp(2023, 12, 31)]
    cells = [day.strftime(form) for day in days]
    if form.endswith(("UTC", "GMT", "Z")):
        days = [day.tz_localize("UTC") for day in days]
    assert values(opened(column(*cells, "")).read())["x"] == [*days, None]


def test_times_with_offsets_are_compared_in_utc(opened):
    frame = opened(column("2024-01-02T03:00:00+02:00", "2024-01-02T01:00:00Z")).read()
    assert frame["x"].tolist() == [pd.Timestamp(2024, 1, 2, 1, tz="UTC")] * 2


@pytest.mark.parametrize("last", ["0", "?"])
def test_numbers_keep_every_digit(opened, last):
    rng = np.random.default_rng(0)
    floats = (rng.standard_normal(300) * 10.0 ** rng.integers(-300, 300, 300)).tolist()
    assert opened(column(*floats, last)).read()["x"].tolist()[:-1] == floats
    integers = [2**63 - 1, 2**53 + 1, -(2**62) - 1]
    assert opened(column(*integers, last)).read()["x"].tolist()[:-1] == integers


def test_columns_without_a_header_are_numbered(opened):
    assert values(opened('1 a\n2 "b, c"\n', header=False).read()) == {"0": [1, 2], "1": ["a", "b, c"]}


def test_a_cell_of_two_lines_does_not_make_decimal_commas_the_separator(opened):
    assert values(opened('0,5;a\n1,5;"b\nc"\n', header=False).read()) == {"0": [0.5, 1.5], "1": ["a", "b\nc"]}


def test_known_values_are_matched_by_value_and_known_text_as_text(opened):
    file = opened(column("01", "1", "+2.0"))
    assert values(file.read({"x": np.array(["01", "x"])}))["x"] == ["01", "1", "+2.0"]
    assert values(file.read({"x": np.array([1, 2])}))["x"] == [1, 1, 2]


def test_a_column_that_held_numbers_never_becomes_text_or_dates(opened):
    with pytest.raises(ValueError, match="holds numbers, but line 2 has 'a'"):
        opened(column("a", "b")).read({"x": Kind.NUMBER})
    with pytest.raises(ValueError, match="held dates in training"):
        opened(column(45296)).read({"x": Kind.DATE})


def test_near_duplicate_categories_are_pointed_out(opened):
    with pytest.warns(UserWarning, match="'paris' and 'Paris'"):
        opened(column("Paris", "paris")).read()


@pytest.mark.parametrize("block_size", [1, 7, 30, 1000])
def test_rows_and_line_numbers_do_not_depend_on_where_blocks_end(opened, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
    file = opened('x,label\n1,a\n\n2,"b\nb\nb"\n3,"c,c"\n,\n4,d')
    frame = pd.concat(block.frame for block in file.read_blocks({"x": Kind.NUMBER, "label": Kind.TEXT}))
    assert values(frame) == {"x": [1, 2, 3, None, 4], "label": ["a", "b\nb\nb", "c,c", None, "d"]}
    assert frame.index.tolist() == [2, 4, 7, 8, 9]
    assert file.read().index.tolist() == [2, 4, 7, 9]

    blocks = opened('x\n\n1\n\n\n2\n""\n\n\n').read_blocks({"x": Kind.NUMBER})
    assert values(pd.concat(block.frame for block in blocks)) == {"x": [None, 1, None, None, 2, None]}


@pytest.mark.parametrize("block_size", [100, 10**6])
def test_a_late_stray_cell_is_found_and_costs_no_digit(opened, monkeypatch, block_size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
    floats = np.random.default_rng(0).lognormal(0, 50, 300).tolist()
    assert opened(column(*floats, "\u22121")).read()["x"].tolist() == [*floats, -1]
    with pytest.raises(ValueError, match="line 302 has 'x'"):
        opened(column(*floats, "x")).read()


def test_amounts_with_unknown_units_are_pointed_out(opened):
    with pytest.warns(UserWarning, match="20 categories, with cells such as '0.5k'"):
        opened(column(*(f"{n}.5k" for n in range(20)))).read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("sample_bytes", range(12, 22, 2))
def test_the_encoding_shows_wherever_the_sample_ends(opened, monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(text, "SAMPLE_BYTES", sample_bytes)
    cells = ["€" * 30 + "é", "plain"]
    assert opened(column(*cells).encode(encoding)).read()["x"].tolist() == cells


def test_an_encoding_that_shows_only_after_the_sample_is_asked_for(opened, monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_BYTES", 20)
    cells = [*["plain"] * 300, "é"]
    assert opened(column(*cells)).read()["x"].tolist() == cells
    with pytest.raises(ValueError, match="--encoding cp1252"):
        opened(column(*cells).encode("cp1252")).read()


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("n_full", [0, 1, 20])
def test_rows_may_leave_out_their_last_cells(opened, separator, n_full):
    mark = "." if separator == "," else ","
    rows = [["a", f"{n}{mark}5", "7", "8"][: 4 if n < n_full else 2 + n % 2] for n in range(30)]
    content = "".join(separator.join(row) + "\n" for row in [["label", "x", "u", "v"], *rows])
    with pytest.warns(UserWarning, match=f"fewer cells than the header, first on line {n_full + 2}"):
        found = values(opened(content).read())
    assert found["x"] == [n + 0.5 for n in range(30)]
    assert found["u"] == [7 if len(row) > 2 else None for row in rows]
    assert found["v"] == [8] * n_full + [None] * (30 - n_full)


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("2019,2021,2022,2025", ["2025"]),
        ("1990,2000,2005,2024", []),
        ("400,402.5,405,407.5", []),
        ("size,2019,2020,2024", []),
        ("3,1,0,2", ["0", "1", "2", "3"]),
    ],
)
def test_a_header_may_be_numbers(opened, header, expected_names):
    frame = opened(f"{header}\n5,1,9,2\n6,3,7,4\n", expected_names).read()
    assert list(frame) == header.split(",")
    assert frame.to_numpy().tolist() == [[5, 1, 9, 2], [6, 3, 7, 4]]


@pytest.mark.parametrize(("first", "expected_names"), [("5,3,9,1", ["3"]), ("?,3,8,9", []), ("2,4,6,8", [])])
def test_a_first_row_of_data_is_not_taken_for_a_header_of_numbers(opened, first, expected_names):
    with pytest.raises(ValueError, match="Line 1 looks like data"):
        opened(f"{first}\n3,5,7,9\n", expected_names)


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: f"10.{n}.0.7",
        lambda n: f"C{n}" if n % 4 == 0 else str(1000 + n),
        lambda n: str(10**21 + n),
        lambda n: f"+44 20 7946 {n:04}",
        lambda n: f"user{n}@example.org",
    ],
    ids=["address", "ticket", "long number", "telephone", "e-mail"],
)
def test_a_column_of_many_codes_is_text(opened, spell):
    cells = [spell(n) for n in range(200)]
    assert opened(column(*cells)).read()["x"].tolist() == cells


def test_many_numbers_with_a_few_stray_cells_are_not_codes(opened):
    with pytest.raises(ValueError, match="line 202 has '4o'"):
        opened(column(*range(200), "4o", "unknown", "12a")).read()


def test_untidy_public_files(shared_data):
    traffic = TableFile(shared_data / "untidy/sao_paulo_traffic.csv").read()
    assert traffic.shape == (135, 18)
    assert traffic["Slowness in traffic (%)"].tolist()[:2] == [4.1, 6.6]
    horses = TableFile(shared_data / "untidy/horse-colic.data", ReadOptions(header=False)).read()
    assert horses.shape == (300, 28)
    assert horses.isna().sum().sum() == 1605
    assert {dtype.kind for dtype in horses.dtypes} == {"i", "f"}


def test_arff_is_refused_with_the_formats_that_are_read(shared_data):
    with pytest.raises(ValueError, match=r"ARFF.*CSV.*LIBSVM.*Parquet.*npy"):
        TableFile(shared_data / "untidy/chronic_kidney_disease.arff")
