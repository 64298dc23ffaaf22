import csv
import datetime
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from owed_loaders.errors import InputError
from owed_loaders.saving import save_rows

NAMES = ["t.jsonl", "t.json", "t.csv", "t.tsv", "t.parquet", "t"]
AWKWARD = ["", " ", "007", "None", "NA", "true", "null", '{"a": 1}', "=1+1", "'=1", "-5", "a,b", "a;b", '"', "sep=;"]
AWKWARD += ["a\tb", "\r", "a\r\nb", "\ufeff", "\x1a", "\0", "a", "A", " a", "a:owed.json.v1", ":owed.keys.v1", "%41"]
AWKWARD += ["_type", "feature", "dtype", "__index_level_0__", "%PDF-", "a b", "\u2028", "a.b"]
texts = st.sampled_from(AWKWARD) | st.text(max_size=6) | st.text('ab ,;|\t"\n\r', max_size=6)
floats = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, -0.0, 1.0])
scalars = [st.none(), st.booleans(), st.integers(), st.integers(-9, 9), floats, texts]
values = st.recursive(
    st.one_of(scalars),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
kinds = st.recursive(
    st.sampled_from(scalars),
    lambda inner: (
        inner.map(lambda kind: st.lists(kind, max_size=3))
        | inner.map(lambda kind: st.none() | kind)
        | st.dictionaries(texts, inner, max_size=3).map(st.fixed_dictionaries)
    ),
    max_leaves=4,
)


def tables_of(kinds):
    columns = st.dictionaries(texts, kinds, min_size=1, max_size=4)
    return columns.flatmap(lambda each: st.lists(st.fixed_dictionaries(each), min_size=1, max_size=5))


ragged = st.lists(st.dictionaries(st.sampled_from("abc") | texts, values, max_size=4), min_size=1, max_size=5)
any_rows = ragged | tables_of(kinds) | tables_of(st.just(texts))


def exactly(rows):
    """Tells 1 from 1.0 and true, and one key order from another, as == doesn't."""
    return json.dumps(rows)


def cells(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", NAMES)
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("ROUND_TRIPS", 80)),
    suppress_health_check=list(HealthCheck),
)
@given(rows=any_rows)
def test_loading_what_was_saved_gives_exactly_the_same_rows(files, name, rows):
    assert save_rows(iter(rows), files.folder / name) == len(rows)
    assert exactly(files.rows(name)) == exactly(rows)
    assert not files.notices


@pytest.mark.parametrize("name", [*NAMES, "t.jsonl.gz", "t.json.gz", "t.csv.gz", "t.tsv.gz"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"a": 1}, {"a": 1.0}, {"a": "1"}, {"a": True}, {"a": None}, {"a": ""}, {}, {"a": 10**40}],
        [{"a": {"x": 1, "y": 2}, "b": 0.0}, {"b": -0.0, "a": {"y": 2, "x": 1}}],
        [{"q": "q", "a": "a"}, {"q": "", "a": " "}, {"q": "é" * 200_000, "a": "x"}],
        [{"a": [{"x": None}, None], "b": None}, {"a": None, "b": {"x": []}}],
        [{"messages": [{"role": "user"}]}],
    ],
)
def test_values_that_tables_blur_survive(files, name, rows):
    save_rows(rows, files.folder / name)
    assert exactly(files.rows(name)) == exactly(rows)


def test_plain_text_is_saved_as_an_ordinary_csv(files):
    rows = [{"question": 'Say "2,\n3"', "answer": "-1,000.5"}, {"question": "'tis", "answer": "007"}]
    save_rows(rows, files.folder / "t.csv")
    assert (files.folder / "t.csv").read_bytes() == b'question,answer\r\n"Say ""2,\n3""","-1,000.5"\r\n\'tis,007\r\n'


def test_prose_that_starts_with_a_negative_number_needs_no_mark(files):
    rows = [{"a": "-5 degrees"}, {"a": "-4 + (-3) = -7\nSo it is -7 degrees"}]
    save_rows(rows, files.folder / "t.csv")
    assert cells(files.folder / "t.csv") == [["a"], [rows[0]["a"]], [rows[1]["a"]]]


def test_one_column_with_separators_is_saved_as_an_ordinary_csv(files):
    save_rows([{"Some text": "a;b"}, {"Some text": "c;d"}], files.folder / "t.csv")
    assert cells(files.folder / "t.csv") == [["Some text"], ["a;b"], ["c;d"]]


def test_the_marks_are_stored_as_documented(files):
    rows = [{"q": "x", "n m": 1}, {"q": "y"}]
    stored = 'q,n%20m:owed.json.v1,:owed.keys.v1\r\nx,1,\r\ny,,"[""q""]"\r\n'
    save_rows(rows, files.folder / "t.csv")
    assert (files.folder / "t.csv").read_bytes().decode() == stored
    assert files.rows("edited.csv", stored.replace("y,,", "y,2,"))[1] == {"q": "y", "n m": 2}
    assert "newer owed" in files.refusal("new.csv", stored.replace("json.v1", "json.v2"))
    assert files.refusal("bad.csv", stored.replace("x,1", "x,TRUE")).startswith("bad.csv:2")


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+A1", "-2+3", "-2 or+cmd|x!A0", "-1 or SUM(A1)", "@SUM(A1)", "\t=1", " =1", "\r=1"]
)
def test_no_saved_cell_runs_as_a_formula(files, text):
    rows = [{"q": text, text: "x"}]
    save_rows(rows, files.folder / "t.csv")
    assert not [cell for line in cells(files.folder / "t.csv") for cell in line if cell.lstrip()[0] in "=+-@"]
    assert files.rows("t.csv") == rows


def test_parquet_and_datasets_get_natural_types(files):
    import datasets

    rows = [{"q": "x", "n": 1, "f": 0.5, "c": {"text": ["a"], "ok": True}}, {"q": None, "n": 2, "f": 1.0, "c": None}]
    save_rows(rows, files.folder / "t.parquet")
    save_rows(rows, files.folder / "t.v1", format="hf")
    assert pq.read_table(files.folder / "t.parquet").equals(pa.Table.from_pylist(rows))
    assert datasets.load_from_disk(str(files.folder / "t.v1")).to_list() == rows


@pytest.mark.parametrize("name", NAMES)
def test_saving_over_the_source_loses_nothing(files, name):
    from owed_loaders.sources import Findings, Source, read_rows

    rows = [{"q": f"task {number}"} for number in range(3000)]
    save_rows(rows, files.folder / name)
    save_rows((task.row for task in read_rows(Source(name), files.folder, Findings())), files.folder / name)
    assert files.rows(name) == rows
    assert os.listdir(files.folder) == [name]


@pytest.mark.parametrize("bad", [{"a": float("nan")}, {"a": datetime.date.min}, {1: 2}, {"a": "\ud800"}, [1]])
def test_a_row_that_is_not_json_leaves_the_old_file_alone(files, bad):
    files.write("t.jsonl", '{"q": "old"}')
    with pytest.raises(InputError, match="can't save row 2"):
        save_rows([{"q": "new"}, bad], files.folder / "t.jsonl")
    assert files.rows("t.jsonl") == [{"q": "old"}]


def test_a_failed_write_leaves_no_half_file(files, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        save_rows([{"q": "x"}], files.folder / "t.csv")
    assert os.listdir(files.folder) == []


def test_a_folder_with_other_files_is_never_replaced(files):
    save_rows([{"q": "x"}], files.folder / "saved")
    for name in "saved", "mine":
        files.write(f"{name}/notes.txt", "keep")
        with pytest.raises(InputError, match="would be lost"):
            save_rows([{"q": "y"}], files.folder / name)
        assert (files.folder / name / "notes.txt").read_text() == "keep"


@pytest.mark.parametrize(("name", "why"), [("t.xlsx", "can't tell a format"), ("t.parquet.gz", "only text formats")])
def test_a_name_that_shows_no_format_is_refused(files, name, why):
    with pytest.raises(InputError, match=why):
        save_rows([{"q": "x"}], files.folder / name)
