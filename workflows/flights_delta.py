"""Append the flights up to a day to a Delta Lake table: python workflows/flights_delta.py [DAY]

Only the days that the table lacks are added, as a daily load would. It needs dlinear[delta].
"""

import sys
from pathlib import Path

import pandas as pd
from deltalake import DeltaTable, write_deltalake
from flights import read_flights

TABLE = str(Path(__file__).parent / "data" / "flights-delta")


def append_until(last_day: str = "2013-12-31") -> None:
    flights = read_flights()
    flights["date"] = pd.to_datetime(flights[["year", "month", "day"]]).dt.strftime("%Y-%m-%d")
    loaded = ""
    if DeltaTable.is_deltatable(TABLE):
        loaded = DeltaTable(TABLE).to_pandas(columns=["date"])["date"].max()
    new = flights[(flights["date"] > loaded) & (flights["date"] <= last_day)]
    if len(new):
        write_deltalake(TABLE, new.reset_index(drop=True), partition_by=["month"], mode="append")


if __name__ == "__main__":
    append_until(*sys.argv[1:2])
