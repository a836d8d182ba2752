"""In a column of text, a usual spelling of null is missing only where it is not quoted."""

import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sources.csv.conversion import staged
from dlinear.sources.spellings import NULLS_KEY
from tests.clusters import dlinear

FROM_R = '"c","x","y"\n"NA",1,1\n"US",NA,5\n"FR",3,3\n"NA",4,2\nNA,5,9\n"FR",6,4\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


def noted(rows):
    notes = {field.name: (field.metadata or {}).get(NULLS_KEY) for field in rows.schema}
    return {name: json.loads(note) for name, note in notes.items() if note}


@pytest.mark.parametrize(
    ("written", "value", "note"),
    [
        ('"NA"', "NA", None),
        (' "NA"', "NA", None),
        (r'"\N"', r"\N", None),
        ('""', None, None),
        ("", None, None),
        ("NA", None, "NA"),
        (" NA ", None, "NA"),
        (r"\N", None, r"\N"),
    ],
)
def test_a_spelling_in_text_and_among_numbers(path, written, value, note):
    path.write_text(f'i,c,x\n1,{written},{written}\n2,US,2\n3,"null",3\n')
    rows = pq.read_table(staged(dl.CsvSource(path)))
    assert rows["c"].to_pylist() == [value, "US", "null"]
    assert rows["x"].to_pylist() == [None, 2, 3]
    assert noted(rows) == ({"c": [note]} if note else {})


def test_a_spelling_of_the_users_own_holds_in_quotes_too(path):
    path.write_text('c,x\n"?",1\n"a",2\nNA,3\n')
    rows = pq.read_table(staged(dl.CsvSource(path, nulls=["?"])))
    assert rows["c"].to_pylist() == [None, "a", "NA"]


def test_namibia_is_selected_fitted_and_kept(path, tmp_path):
    path.write_text(FROM_R)
    chosen = dl.CsvSource(path, where="c in ['NA', 'FR']")
    model = dl.LinearRegression(features=["c"]).fit(chosen, "y")
    assert_allclose([model.intercept_, *model.coef_], [3.5, -2])
    model.predict_to_parquet(chosen, tmp_path / "scores", keep=["c"])
    assert pd.read_parquet(tmp_path / "scores")["c"].tolist() == ["NA", "FR", "NA", "FR"]


@pytest.mark.parametrize("flags", [[], ["--where", "y > 0"]])
def test_convert_keeps_namibia_and_notes_the_null(path, tmp_path, flags):
    path.write_text(FROM_R.replace(",6,", ",6.10,").replace("\nNA,", "\nNULL,"))
    assert dlinear("convert", path, tmp_path / "out", *flags).code == 0
    rows = pq.read_table(tmp_path / "out")
    assert rows["c"].to_pylist() == ["NA", "US", "FR", "NA", None, "FR"]
    assert noted(rows) == {"c": ["NULL"]}
