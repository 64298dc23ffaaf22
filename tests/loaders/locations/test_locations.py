import gzip
import subprocess
import sys

import pytest

from owed_loaders.saving import save_rows


class Folder:
    """The same files on disk or in a bucket."""

    def __init__(self, files, root, write):
        self.files, self.root, self.write = files, root, write

    def fill(self, *names):
        for name in names:
            self.write(name, (f"q\n{name}\n" if name.endswith(".csv") else f'{{"q": "{name}"}}').encode())

    def read(self, location, **options):
        return [row["q"] for row in self.files.rows(self.root + location, **options)]

    def refusal(self, location, **options):
        return self.files.refusal(self.root + location, **options)


@pytest.fixture(params=["disk", "s3"])
def folder(request, files):
    if request.param == "disk":
        return Folder(files, "", files.write)
    from owed_loaders.store.s3 import connect

    bucket = request.getfixturevalue("s3_bucket")
    client = connect()
    return Folder(files, f"s3://{bucket}/", lambda key, data: client.put_object(Bucket=bucket, Key=key, Body=data))


def test_a_folder_is_read_in_sorted_order_without_readmes_or_hidden_files(folder):
    folder.fill("d/b.jsonl", "d/a.csv", "d/README.md", "d/LICENSE", "d/._a.csv", "d/~$a.csv", "d/_SUCCESS", "d2/x.csv")
    folder.write("d/c.jsonl.gz", gzip.compress(b'{"q": "packed"}'))
    assert folder.read("d") == folder.read("d/") == folder.read("d/*") == ["d/a.csv", "d/b.jsonl", "packed"]
    assert not folder.files.notices
    assert folder.files.tasks(f"{folder.root}d")[0].place == f"{folder.root}d/a.csv:2"


def test_what_a_folder_skips_or_mixes_is_noticed(folder):
    folder.fill("d/test.jsonl", "d/train.jsonl", "d/more.xlsx", "d/old/x.jsonl")
    assert folder.read("d") == ["d/test.jsonl", "d/train.jsonl"]
    for words in "skipped more.xlsx", "skipped the folders old", "test, train":
        assert words in folder.files.notices


def test_the_same_name_in_two_formats_needs_format(folder):
    folder.fill("d/t.jsonl", "d/t.csv")
    assert "both t.csv and t.jsonl" in folder.refusal("d")
    assert folder.read("d", format="csv") == ["d/t.csv"]


def test_only_a_double_star_crosses_folders(folder):
    folder.fill("d [1]/a.jsonl", "d [1]/x/b.jsonl", "d [1]/.git/c.jsonl")
    assert folder.read("d [1]/*.jsonl") == ["d [1]/a.jsonl"]
    assert folder.read("d [1]/**/*.jsonl") == ["d [1]/a.jsonl", "d [1]/x/b.jsonl"]
    assert "matches no" in folder.refusal("d [1]/*.csv")


def test_a_name_that_exists_is_no_glob(folder):
    folder.fill("t[1].jsonl", "t1.jsonl")
    assert folder.read("t[1].jsonl") == ["t[1].jsonl"]
    assert folder.read("t[12].jsonl") == ["t1.jsonl"]


def test_parquet_and_saved_datasets_are_read_from_anywhere(folder, tmp_path_factory):
    made = tmp_path_factory.mktemp("made")
    for name in "t.parquet", "saved":
        save_rows([{"q": name}], made / name)
    for path in filter(lambda path: path.is_file(), made.rglob("*")):
        folder.write(str(path.relative_to(made)), path.read_bytes())
    assert folder.read("t.parquet") + folder.read("saved") == ["t.parquet", "saved"]


def test_a_missing_bucket_or_object_is_refused(files, s3_bucket):
    assert "matches no object" in files.refusal(f"s3://{s3_bucket}/t.csv")
    assert "NoSuchBucket" in files.refusal(f"s3://{s3_bucket}-not/t.csv")


def test_a_missing_file_names_the_nearest(files):
    files.write("tasks.jsonl", "{}")
    assert 'Did you mean "tasks.jsonl"?' in files.refusal("task.jsonl")


def test_paths_may_start_at_home(files, monkeypatch):
    monkeypatch.setenv("HOME", str(files.folder / "home"))
    files.write("home/t.csv", "q\nx")
    assert [task.place for name in ("~/t.csv", "~/*.csv") for task in files.tasks(name)] == ["~/t.csv:2"] * 2


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.jsonl", ""), ("t.jsonl", "\ufeff\n"), ("t.json", "[ ]"), ("t.csv", "q,a\n,\n"), ("t.csv", "")],
)
def test_an_empty_source_is_refused(files, name, content):
    assert f"{name} holds no tasks" in files.refusal(name, content)


def test_text_that_shows_no_format_needs_one(files):
    assert files.rows("t.txt", "q\ta\nx\t1\n") == [{"q": "x", "a": "1"}]
    assert "Set `format`" in files.refusal("t.txt", "Why?\nHow?\n")


@pytest.mark.parametrize(
    ("name", "options", "why"),
    [
        ("t.csv", {"split": "test"}, "`split` doesn't apply"),
        ("t.csv", {"revision": "v1"}, "`revision` doesn't apply"),
        ("t.jsonl", {"header_row": 1}, "`header_row` doesn't apply"),
        ("t.csv", {"format": "xlsx"}, 'no format "xlsx"'),
        ("t.csv", {"format": "hf"}, "not a folder"),
        ("t.csv", {"encoding": "rot13"}, 'no encoding "rot13"'),
        ("t.csv", {"encoding": "idna"}, 'no encoding "idna"'),
        ("t.csv", {"delimiter": "::"}, "one character"),
        ("t.csv", {"header_row": 0}, "counted from 1"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(files, name, options, why):
    assert why in files.refusal(name, '{"q": 1}' if name == "t.jsonl" else "q\nx", **options)


def test_reading_text_imports_no_heavy_library(files):
    files.write("t.csv", "q\nx")
    script = (
        "import pathlib, sys; from owed_loaders.sources import *;"
        "list(read_rows(Source('t.csv'), pathlib.Path(), Findings()));"
        "print({'datasets', 'huggingface_hub', 'pyarrow', 'boto3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=files.folder, text=True) == "set()\n"
