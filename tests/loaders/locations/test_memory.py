"""Rows that a program holds in memory."""

import datetime
import decimal

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from owed_loaders.errors import InputError
from owed_loaders.locations import memory
from owed_loaders.sources import Findings, Source, read_rows

ROWS = [{"q": f"é{n}", "n": n, "options": [f"a{n}", "b"], "note": None if n else "x"} for n in range(5)]


def rows(table, **options):
    return [task.row for task in memory.read(table, Source("tasks", **options))]


@pytest.mark.parametrize(
    "make",
    [
        list,
        tuple,
        pd.DataFrame,
        lambda given: pd.DataFrame(given).convert_dtypes(),
        lambda given: pa.Table.from_pylist(given).to_pandas(),
        pa.Table.from_pylist,
        datasets.Dataset.from_list,
        lambda given: datasets.Dataset.from_list(given).with_format("numpy"),
        lambda given: datasets.Dataset.from_list(given).to_iterable_dataset(),
    ],
)
def test_every_kind_of_table_gives_the_same_rows(make):
    assert rows(make(ROWS)) == ROWS


def test_a_dataset_gives_the_rows_that_were_selected_in_their_order():
    dataset = datasets.Dataset.from_list(ROWS)

    assert [row["n"] for row in rows(dataset.select([3, 0, 4]).filter(lambda row: row["n"]))] == [3, 4]
    assert rows(dataset.with_transform(lambda batch: {"n": [2 * n for n in batch["n"]]}))[-1] == {"n": 8}
    assert rows(datasets.DatasetDict(test=dataset.select([1]), train=dataset), split="test") == ROWS[1:2]


def test_a_dataframe_gives_what_its_parquet_file_gives(tmp_path):
    frame = pd.DataFrame(
        {
            "small": np.array([0.1, np.nan], np.float32),
            "when": pd.to_datetime(["2020-01-02 03:04", None]),
            "day": [datetime.date(2020, 1, 2), None],
            "price": [decimal.Decimal("1.50"), None],
            "count": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["a", None]),
            "flag": [True, False],
        },
        index=pd.Index(["t1", "t2"], name="uid"),
    )
    frame.to_parquet(tmp_path / "t.parquet")

    assert rows(frame) == [task.row for task in read_rows(Source("t.parquet"), tmp_path, Findings(), None)]
    assert rows(frame)[0]["small"] == 0.1


def test_a_column_may_mix_types_and_a_filtered_frame_has_no_index_column():
    frame = pd.DataFrame({"answer": [1, "two", {"a": np.int64(3)}, (4,)]})

    assert rows(frame[1:]) == [{"answer": "two"}, {"answer": {"a": 3}}, {"answer": [4]}]


def _cyclic():
    row = {}
    row["self"] = row
    return [row]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([], "tasks has no rows"),
        (pd.DataFrame({"q": []}), "tasks has no rows"),
        ([{"q": 1}, "text"], "tasks, row 2 is a str"),
        ({"q": [1, 2]}, "tasks is no table"),
        (pd.Series(["text"]), "tasks, row 1 is a str"),
        (5, "tasks is no table"),
        ([{"q": object()}], "tasks, row 1, column 'q': a object has no JSON form"),
        ([{"q": {1, 2}}], "a set has no fixed order"),
        (_cyclic(), "nested past the limit"),
        (pd.DataFrame([[1, 2]], columns=["q", "q"]), "the column 'q' twice"),
        (datasets.DatasetDict(test=datasets.Dataset.from_list(ROWS)), "test"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(table, message):
    with pytest.raises(InputError, match=message):
        rows(table)
