import datetime
import decimal
import gzip
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from owed_loaders.sources import Findings, Source, read_rows

NOON = datetime.datetime(2024, 5, 3, 12)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([NOON.date()]), "2024-05-03"),
        (pa.array([NOON], pa.timestamp("ns", "UTC")), "2024-05-03T12:00:00+00:00"),
        (pa.array([NOON.time()]), "12:00:00"),
        (pa.array([datetime.timedelta(minutes=1)]), 60.0),
        (pa.array([decimal.Decimal("1.50")]), "1.50"),
        (pa.array([b"text"]), "text"),
        (pa.array([b"\xff"]), "data:application/octet-stream;base64,/w=="),
        (pa.array([[float("nan"), float("inf"), None]]), [None, "Infinity", None]),
        (pa.array([0.1], pa.float32()), 0.1),
        (pa.array([[(2, NOON.date())]], pa.map_(pa.int8(), pa.date32())), {"2": "2024-05-03"}),
        (pa.array([{"z": NOON.date(), "a": 1}]), {"z": "2024-05-03", "a": 1}),
        (pa.array(["x"]).dictionary_encode(), "x"),
        (pa.array(['{"a": 1}'], pa.json_()), {"a": 1}),
    ],
)
def test_values_that_json_lacks_get_their_stated_form(files, column, expected):
    pq.write_table(pa.table({" v ": column, "__index_level_0__": [7]}), files.folder / "t.parquet")
    (task,) = files.tasks("t.parquet")
    assert (task.row, task.place) == ({"v": expected}, "t.parquet, row 1")


def test_parquet_is_told_by_content_and_may_be_gzipped(files):
    pq.write_table(pa.table({"q": ["x"]}), files.folder / "t.bin")
    data = (files.folder / "t.bin").read_bytes()
    assert files.rows("t.bin") == files.rows("t.parquet.gz", gzip.compress(data)) == [{"q": "x"}]
    assert "can't be read as Parquet" in files.refusal("cut.parquet", data[:-20])
    assert "`delimiter` doesn't apply" in files.refusal("t.bin", delimiter=",")


@pytest.mark.parametrize(
    ("table", "why"),
    [
        (pa.table([[1], [2]], names=["q", "q "]), "'q' twice"),
        (pa.table({"q": pa.array([0, 2**30], pa.date32())}), "row 2: the value of 'q'"),
        (pa.table({"q": pa.array([], pa.string())}), "holds no tasks"),
    ],
)
def test_a_table_that_gives_no_sound_rows_is_refused(files, table, why):
    pq.write_table(table, files.folder / "t.parquet")
    assert why in files.refusal("t.parquet")


def test_a_saved_dataset_is_read_quietly_as_it_was_selected(files, capfd):
    import datasets

    rows = [{"q": str(number), "c": {"text": ["a"], "label": [number]}} for number in range(4)]
    datasets.Dataset.from_list(rows).select([3, 1]).save_to_disk(files.folder / "one", num_shards=2)
    capfd.readouterr()
    tasks = files.tasks("one")
    assert [task.row for task in tasks] == [rows[3], rows[1]]
    assert tasks[1].place == "one, row 2"
    assert capfd.readouterr() == ("", "")
    assert "Remove `split`" in files.refusal("one", split="test")
    next((files.folder / "one").glob("*.arrow")).write_bytes(b"damaged")
    assert "Save it again" in files.refusal("one")


def test_a_saved_dataset_with_splits_needs_one(files):
    import datasets

    splits = {name: datasets.Dataset.from_list([{"q": name}]) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(files.folder / "both [1]")
    assert files.rows("both [1]", split="test") == [{"q": "test"}]
    assert "train, test" in files.refusal("both [1]")
    assert "train, test" in files.refusal("both [1]", split="dev")


@pytest.mark.parametrize("distinct", [400, 2])
def test_long_rows_of_one_row_group_are_read_a_few_at_a_time(files, distinct):
    texts = [random.randbytes(100_000).hex() for _ in range(distinct)]
    pq.write_table(pa.table({"text": texts * (400 // distinct)}), files.folder / "t.parquet", write_batch_size=4)
    before, most, rows = pa.total_allocated_bytes(), 0, 0

    tracemalloc.start()
    for task in read_rows(Source("t.parquet"), files.folder, Findings()):
        assert task.row["text"] == texts[rows % distinct]
        most, rows = max(most, pa.total_allocated_bytes() - before), rows + 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert rows == 400
    assert most + peak < 400 * 200_000 / 2
