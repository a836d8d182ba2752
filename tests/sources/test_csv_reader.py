"""A CSV file gives the table that its author meant, or an error that names the cause."""

import datetime
import gzip
import os

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from dlinear.errors import DataError, OptionError
from dlinear.sources.csv.conversion import convert, is_csv, staged
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.spellings import TEXT_PREFIX

CLEAN = "y,x,city\nYes,1.5,Zürich\nNo,,Bern\nNo,-3.25,Genève\n"
TABLE = {"y": ["Yes", "No", "No"], "x": [1.5, None, -3.25], "city": ["Zürich", "Bern", "Genève"]}
SEMICOLONS = CLEAN.replace(",", ";")
TWENTY = "".join(f"a,{n},{n / 2}\n" for n in range(1, 21))
LONG = "a,b\n" + "1,2\n" * 50_000


def table(path, **options):
    rows = pq.read_table(staged(CsvSource(path, **options)), page_checksum_verification=True)
    return rows.select([name for name in rows.schema.names if not name.startswith(TEXT_PREFIX)])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return table(tmp_path / name, **options).to_pydict()

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("dlinear.sources.csv.file._BLOCK_BYTES", 2**15)


SAME = {
    "clean": (CLEAN, {}),
    "semicolons": (SEMICOLONS, {}),
    "Hive": (
        CLEAN.partition("\n")[2].replace(",,", ",\\N,").replace(",", "\x01"),
        {"column_names": list(TABLE)},
    ),
    "all quoted": (
        '"y","x","city"\n"Yes","1.5","Zürich"\n"No","NA","Bern"\n"No","-3.25","Genève"',
        {},
    ),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2).replace("Bern\n", "Bern\r"), {}),
    "a line of spaces": (CLEAN.replace("\nNo", "\n  \nNo") + "\t\n", {}),
    "spaces around numbers": (CLEAN.replace(",,", ", NA ,").replace("1.5", " 1.5 "), {}),
    "quotes after tabs": (CLEAN.replace(",Bern", ',\t"Bern"'), {}),
    "quotes after spaces": (CLEAN.replace(",city", ', "city"').replace(",Bern", ', "Bern"'), {}),
    "empty rows": ("\n,,\n" + CLEAN.replace("\nNo", "\n\n,,\nNo") + ",,\n\n", {}),
    "title": ("Survey 2024\n\n" + CLEAN, {}),
    "title with a comma": ("Survey, final\n" + SEMICOLONS, {}),
    "padded title": ("Survey,,\n,,\n" + CLEAN, {}),
    "comments above": ("# one\n# two\n" + CLEAN, {}),
    "stated title": ("Year,2024,\n" + CLEAN, {"skip": 1}),
    "padding column": (CLEAN.replace("\n", ",\n"), {}),
    "row labels": (pd.DataFrame(TABLE).to_csv(), {}),
    "NA": (CLEAN.replace(",,", ",NA,"), {}),
    "own null": (CLEAN.replace(",,", ",?,"), {"nulls": ["?"]}),
    "own separator": (CLEAN.replace(",", "'"), {"separator": "'"}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {"decimal": ","}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "DATA.CSV.GZ"}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("content", "options"), SAME.values(), ids=SAME)
def test_other_forms_give_the_clean_table(read, content, options):
    assert read(content, **options) == TABLE


REFUSED = {
    "decimal commas": (SEMICOLONS.replace(".", ","), '.x. holds.*decimal=","'),
    "split on decimal commas": ("a;b\n1,5;2,25\n3,5;4,25\n", 'decimal=","'),
    "split header too": ("a,m;b,m\n1,5;2,25\n3,5;4,25\n", 'decimal=","'),
    "latin-1": (CLEAN.encode("latin-1"), "encoding="),
    "late latin-1": (LONG.encode() + b"1,\xe9\n", "encoding="),
    "utf-16": (CLEAN.encode("utf-16"), "encoding="),
    "bare utf-16": ("a,b\n1,2\n".encode("utf-16-le"), "encoding="),
    "short row": (CLEAN + "No,1\nNo,2,Bern\n", "line 5 has 2 field"),
    "late long row": (LONG + "1,2,3\n", "line 50002 has 3 field"),
    "rows like a title": ("a,b\n1,2\nc,d,e\n3,4,5\n6,7,8\n", "line 3 .*skip=2"),
    "open quote": (LONG + '1,"a\n2,b\n', "line 50002 has a quote"),
    "stray quote": ('a,b\n1,"a\n2,"b"\n3,c\n', "line 2 has a quote"),
    "total at the right": ("x,y,name\n1,9,a\n2,8,b\n3,7,c\n6,24,Total\n", "'Total'"),
    "sum": ("name,x,y\na,1,9\nb,2,8\nc,3,7\nSum,6,24\n", "'Sum'"),
    "total on top": ("name,x,y\nTotal,6,24\na,1,9\nb,2,8\nc,3,7\n", "row 1, 'Total'"),
    "total in any language": ("n,x,y\na,1,9\nb,2,8\nc,3,7\nd,4,6\nRazem,10,30\n", "totals row"),
    "subtotals": ("n,x\na,1\nb,2\nSubtotal,3\nc,3\nSubtotal,3\nTotal,6\n", "row 3, 'Subtotal'"),
    "rounded total": ("x,n\n1.11,a\n2.22,b\n3.34,Total (all)\n1.67,Average\n", "row 3, 'Total"),
    "average": ("x,y,n\n1,9,a\n2,8,b\n3,7,c\n2,8,Average\n", "'Average'"),
    "total without a label": ("x,y,n\n1,9,a\n2,8,b\n3,7,c\n6,24,\n", "totals row"),
    "sums on top": ("n,x,y\nAll,210,105.0\n" + TWENTY, "row 1 looks like a totals row"),
    "sums above a note": ("n,x,y\n" + TWENTY + ",210,105\nSource,,\n", "row 21 looks like"),
    "rounded sums": ("n,x,y\n" + TWENTY + "b,1,0.3\nAll,211,105\n", "the last row looks like"),
    "separator in late quotes": ('a,b\n1,c\n2, "d, e"\n', "line 3 has a space before"),
    "escaped quotes": ('a,b\n1,c\n2,"5\\" disk"\n', "line 3 .*backslash.*Spark"),
    "one sum under a label": (
        "n,x,y,z\n" + TWENTY.replace("\n", ",1\n") + "Total,210,5,1",
        "'Total'",
    ),
    "footer": ("Title\n" + CLEAN + "3 rows\n", "line 6 has 1 field"),
    "total": (CLEAN + "Total,-1.75,\n", "'Total'"),
    "no header": ("1,2.5\n3,4.5\n", "not a header.*`column_names`.*`skip`"),
    "unnamed column": ("a,,c\n1,2,3\n", "column 2 has values but no name"),
    "duplicate names": ("a,b,a\n1,2,3\n", "'a' 2 times"),
    "blank": ("\n\n", "no rows"),
    "header only": ("a,b\n", "no rows"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_file_and_the_cause(read, content, cause):
    with pytest.raises(DataError, match=rf"data\.csv: .*({cause})"):
        read(content)


@pytest.mark.parametrize("kept", [20, -4])
def test_truncated_gzip_is_refused_and_leaves_nothing(tmp_path, kept):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(LONG.encode())[:kept])
    (tmp_path / "out").mkdir()
    with pytest.raises(DataError, match="gzip data is truncated"):
        convert(CsvSource(tmp_path / "a.csv.gz"), str(tmp_path / "out"))
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("written", "value"), [("2.5", 2.5), (2**53 + 1, 2**53 + 1), ("9" * 25, "9" * 25), ("#3", "#3")]
)
def test_a_late_value_is_kept_exactly(read, written, value, small_blocks):
    assert read(f"{LONG}{written},2\n")["a"][-1] == value


def test_values_and_names_keep_their_spelling(read):
    text = "x,X,NA,it's,iso,day\nTrue,yes,'a,007,2024-02-01,01/02/2024\nFALSE,no,b',08,,\n"
    assert read(text) == {
        "x": [True, False],
        "X": ["yes", "no"],
        "NA": ["'a", "b'"],
        "it's": ["007", "08"],
        "iso": [datetime.date(2024, 2, 1), None],
        "day": ["01/02/2024", None],
    }


def test_a_header_of_numbers_can_be_confirmed(read):
    assert read("id,2024\n1,2\n", skip=0) == {"id": [1], "2024": [2]}


def test_a_path_means_just_that_file(read, tmp_path):
    (tmp_path / "key=1").mkdir()
    read("other\n1\n", "key=1/it's1.csv")
    assert read(CLEAN, "key=1/it's[1]*.csv") == TABLE


@pytest.mark.slow
def test_rows_keep_their_order_across_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.sources.writing._GROUP_BYTES", 1)
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"i": range(200_000), "pad": "x" * 100}).to_csv("a.csv", index=False)
    os.mkdir("out")
    assert convert(CsvSource("a.csv"), "out") == 200_000
    parts = [pq.read_table(f"out/{name}") for name in sorted(os.listdir("out"))]
    assert len(parts) > 1
    assert [i for part in parts for i in part["i"].to_pylist()] == list(range(200_000))
    assert sorted(os.listdir()) == ["a.csv", "out"]


def test_staged_copy_is_reused_until_something_changes(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a,b\n1,2\n")
    first = staged(CsvSource(path))
    assert staged(CsvSource(path)) == first
    assert staged(CsvSource(path, nulls=["2"])) != first
    path.write_text("a,b\n1,3\n")
    os.utime(path, (1, 1))
    assert table(path)["b"].to_pylist() == [3]


def test_urls_are_read_and_their_credentials_stay_out_of_messages():
    url = "memory://user:secret@host/a.csv.gz"
    with pytest.raises(DataError, match="No data files") as missing:
        table(url)
    fs = fsspec.filesystem("memory")
    fs.pipe(url, gzip.compress(CLEAN.encode()))
    assert table(url).to_pydict() == TABLE
    fs.pipe(url, b"not gzip")
    with pytest.raises(DataError, match=r"memory://host/a\.csv\.gz") as damaged:
        table(url, storage_options={"token": "secret"})
    fs.rm(url)
    assert "secret" not in f"{missing.value} {damaged.value}"


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";;"},
        {"decimal": "x"},
        {"skip": -1},
        {"nulls": "NA"},
        {"encoding": "nope"},
        {"column_names": "ab"},
        {"column_names": ["a", "a"]},
        {"time_zone": "Mars"},
        *(
            {"date_format": form}
            for form in ("", "dd/mm/yyyy", "%d/%m", "%F %Z", "%F %I", "%d/%b/%Y %M")
        ),
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        CsvSource("a.csv", **options)


def test_is_csv():
    assert all(map(is_csv, ["a.csv", "A.TSV.GZ", "a.txt", "https://host/a.csv?signature=1"]))
    assert not any(map(is_csv, ["a.parquet", "a.gz", "csv", "a.csv/part"]))


@pytest.mark.filterwarnings("ignore:The .float_precision")  # pandas 2 rounds without it
def test_public_files_match_pandas(shared_data):
    paths = sorted((shared_data / "real").glob("*.csv"))
    assert paths
    for path in paths:
        separator = ";" if path.stem in ("bank", "winequality-red") else ","
        expected = pd.read_csv(path, sep=separator, float_precision="round_trip")
        assert table(path).to_pydict() == expected.to_dict("list"), path.name


def test_a_changed_byte_in_a_gzip_file_is_refused(read):
    content = gzip.compress(b"x,y\n0.34,1\n2,3\n", compresslevel=0).replace(b"0.34", b"9.34")
    with pytest.raises(DataError, match="gzip data is truncated or damaged"):
        read(content, "data.csv.gz")


def test_a_row_of_stated_nulls_is_a_row(read):
    assert read("x,z\n1,1\nNA,NA\n3,3\n") == {"x": [1, None, 3], "z": [1, None, 3]}
    assert read('x\n1\n""\n \n3\n', "one.csv") == {"x": [1, None, 3]}


def test_rows_that_only_resemble_totals_are_data(read):
    assert read("x,y\n0,0\n1,2\n2,4\n3,6\n")["y"] == [0, 2, 4, 6]
    assert read("kind,y\nSum,1\nMin,2\nSum,3\n", "b.csv")["y"] == [1, 2, 3]
    assert len(read("sex,n\n" + "M,1\nF,2\nTotal,3\n" * 3, "c.csv")["n"]) == 9
    assert len(read("firm,x,y\nBP,1,5\nEni,2,6\nTotal,7,7\nShell,4,8\n", "d.csv")["x"]) == 4


def test_a_last_firm_can_be_called_total(read):
    assert read("firm,x,y\nBP,1,5\nEni,2,6\nShell,4,8\nTotal,6,7\n")["firm"][-1] == "Total"


@pytest.mark.parametrize("n_doses", [12, 30, 45])
def test_doses_that_double_are_data(read, n_doses):
    doses = 0.1 * 2.0 ** np.arange(n_doses)
    rows = pd.DataFrame({"dose": doses, "y": 3 * doses + 0.01, "drug": "a"})
    assert read(rows.to_csv(index=False)) == rows.to_dict("list")


def test_a_row_that_looks_like_totals_can_be_kept(read):
    text = "firm,x\nBP,1\nEni,2\nTotal,3\n"
    with pytest.raises(DataError, match="keep_totals=True"):
        read(text)
    assert read(text, keep_totals=True)["x"] == [1, 2, 3]


def test_a_field_can_hold_lines_and_quotes(read):
    assert read('a,b\n1,"x\n""y"""\n2,5" disk\n')["b"] == ['x\n"y"', '5" disk']


@pytest.mark.slow
def test_six_thousand_columns(read):
    line = ",".join(f"{column}.5" for column in range(6000))
    wide = read(",".join(f"x{column}" for column in range(6000)) + f"\n{line}" * 30)
    assert len(wide) == 6000
    assert wide["x5999"] == [5999.5] * 30


@pytest.mark.parametrize("seed", range(20))
def test_heavy_tails_are_not_taken_for_totals(read, seed):
    random = np.random.default_rng(seed)
    x = random.pareto(0.7, 30)
    rows = pd.DataFrame({"x": x, "y": x * random.lognormal(size=30), "z": random.normal(size=30)})
    assert read(rows.to_csv(index=False)) == rows.to_dict("list")


def test_a_quote_in_hives_own_format_is_text(read):
    rows = read('a\x01x\n"big\x011\nplain\x012\n12"\x013\n', separator="\x01")
    assert rows == {"a": ['"big', "plain", '12"'], "x": [1, 2, 3]}


def test_rs_row_names_without_a_header_are_named_as_the_cause(read):
    with pytest.raises(DataError, match=r"row\.names=FALSE"):
        read('"g"\t"x"\n"1"\t"a"\t0.5\n"2"\t"b"\t1.5\n')
