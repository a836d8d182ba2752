"""The sections of a job file that say which rows to read."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dlinear.fitting.options import Checked
from dlinear.sources.csv.fields import with_usual_nulls
from dlinear.sources.csv.options import CsvSource

Text = Annotated[str, Field(min_length=1)]


def one_or_several(value: object) -> object:
    return [value] if isinstance(value, str) else value


# One text, or a list of them.
Texts = Annotated[tuple[Text, ...], BeforeValidator(one_or_several), Field(min_length=1)]


class CsvOptions(Checked):
    """The `csv` table of a section, with the options of `CsvSource`.

    nulls: spellings of null besides the usual ones, or all of them if one is empty.
    """

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None
    nulls: tuple[str, ...] = ()
    column_names: tuple[str, ...] | None = None
    date_format: str | None = None
    time_zone: str | None = None
    keep_totals: bool = False


class InputSection(Checked):
    """The keys of every section that names a table."""

    path: Texts
    filters: list[list[Any]] | None = Field(None, min_length=1)
    where: str | None = None
    csv: CsvOptions | None = None
    storage_options: dict[str, Any] = Field({}, repr=False, exclude=True)

    def csv_source(self) -> CsvSource:
        layout = (self.csv or CsvOptions()).model_dump()
        layout["nulls"] = with_usual_nulls(layout["nulls"])
        return CsvSource(self.path, **layout, storage_options=self.storage_options)


class DataSection(InputSection):
    target: str | None = None
    sample_weight: str | None = None


class TestSection(InputSection):
    latest: str | None = None


class EvaluateSection(Checked):
    by: Text | Texts | None = None
