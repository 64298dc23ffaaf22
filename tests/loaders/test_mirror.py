import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from owed_loaders.errors import InputError
from owed_loaders.mirror import mirrored, verified_commit
from owed_loaders.sources import Findings, Source, read_rows
from support.hub import Hub, dataset_files, environment, reader, write_dataset, write_files

OLD, NEW = [{"q": "old", "n": 1}], [{"q": "new", "n": 2}, {"q": "newer", "n": 3}]


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()


def card(**keys):
    return {"README.md": f"---\n{json.dumps(keys)}\n---\n".encode()}


def default(path, **keys):
    return [{"config_name": "default", "data_files": [{"split": "test", "path": path}], **keys}]


def declared(rows, **types):
    features = [{"name": name, "dtype": dtype} for name, dtype in types.items()]
    return {"features": features, "splits": [{"name": "test", "num_examples": rows}]}


SHARDS = {"data/test-00001-of-00002.parquet": parquet(NEW), "data/test-00000-of-00002.parquet": parquet(OLD)}
LABELS = {"class_label": {"names": {"0": "newer", "1": "new"}}}
LAYOUTS = {
    "shards": SHARDS | card(configs=default("data/test-*"), dataset_info=declared(3, q="string", n="int64")),
    "no card": SHARDS,
    "features that cast": {"a.parquet": parquet(NEW)}
    | card(configs=default("a.parquet"), dataset_info=declared(2, n="string", q=LABELS)),
    "chosen columns": {"a.parquet": parquet(NEW)} | card(configs=default("a.parquet", columns=["n"])),
    "types inferred in CSV": {"a.csv": b"q;n;note\nx;007;\ny;2;NA\n"} | card(configs=default("a.csv", sep=";")),
    "absent keys in JSON": {"test.jsonl": b'{"q": "x", "n": 1}\n{"n": 2.5}\n', "README.md": b"Hello"},
    "types set by another split": {"train.jsonl": b'{"n": 0.5}\n', "test.jsonl": b'{"n": 1}\n'},
}


@pytest.fixture(scope="module")
def hub():
    with Hub() as running:
        yield running


@pytest.fixture(scope="module")
def read(hub, tmp_path_factory):
    with reader(hub, tmp_path_factory.mktemp("hf")) as function:
        yield function


@pytest.fixture
def repo(hub):
    hub.fault = None
    return f"org/Set.{uuid.uuid4().hex[:8]}"


def rows_in(mirror, **options):
    return [task.row for task in read_rows(Source("hf:org/set", **options), mirror, Findings(), mirror)]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_mirror_gives_the_rows_that_the_hub_does(hub, read, repo, tmp_path, layout):
    hub.publish_files(repo, LAYOUTS[layout])
    write_files(tmp_path / repo, LAYOUTS[layout])
    wanted = read(f"hf:{repo}", split="test")
    hub.fault = "unreachable"
    found = read(f"hf:{repo}", split="test", mirror=str(tmp_path))
    assert wanted["rows"]
    assert json.dumps(found) == json.dumps(wanted | {"commit": None})


@pytest.mark.slow
def test_an_edit_that_keeps_size_and_time_is_seen(read, repo, tmp_path):
    for number in (1, 2):
        write_files(tmp_path / repo, {"test.jsonl": b'{"n": %d}\n' % number})
        os.utime(tmp_path / repo / "test.jsonl", (1, 1))
        assert read(f"hf:{repo}", split="test", mirror=str(tmp_path))["rows"] == [{"n": number}]


@pytest.mark.slow
def test_the_hub_is_asked_for_what_the_mirror_lacks(hub, read, repo, tmp_path):
    hub.publish(repo, {"default": {"test": NEW}})
    assert read(f"hf:{repo}", split="test", mirror=str(tmp_path))["rows"] == NEW
    hub.fault = "unreachable"
    assert f"mirror has no {tmp_path}/org/other" in read("hf:org/other", split="test", mirror=str(tmp_path))["error"]
    assert "set `hub_mirror` or OWED_HUB_MIRROR" in read("hf:org/other", split="test")["error"]


@pytest.mark.slow
def test_a_revision_is_read_from_the_mirror_only_if_the_download_proves_it(hub, read, repo, tmp_path):
    old = hub.publish(repo, {"default": {"test": OLD}}, ref="v1")
    new = hub.publish(repo, {"default": {"test": NEW}})
    download = ["download", repo, "--repo-type", "dataset", "--local-dir", tmp_path / "first" / repo]
    variables = environment(hub, tmp_path / "home") | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    subprocess.run([sys.executable, "-m", "huggingface_hub.cli.hf", *download], env=variables, check=True)
    mirror = str(shutil.copytree(tmp_path / "first", tmp_path / "copied", copy_function=shutil.copy))

    hub.fault = "unreachable"
    for revision, commit in ((None, None), ("main", None), (new, new), (new[:7], new)):
        found = read(f"hf:{repo}", split="test", revision=revision, mirror=mirror)
        assert (found["rows"], found["commit"], found["notices"]) == (NEW, commit, [])
    for revision in (old, "v1"):
        error = read(f"hf:{repo}", split="test", revision=revision, mirror=mirror)["error"]
        assert f'nothing shows that it is revision "{revision}"' in error
    hub.fault = None
    found = read(f"hf:{repo}", split="test", revision="v1", mirror=mirror)
    assert found["rows"] == OLD
    assert "was not read from the hub mirror" in found["notices"][0]


@pytest.mark.parametrize("change", ["edited", "removed", "added", "another commit"])
def test_a_download_that_was_changed_proves_no_commit(tmp_path, change):
    files, commit = dataset_files({"default": {"test": NEW}}), "ab" * 20
    write_files(tmp_path, files)
    records = {
        f"{name}.metadata": f"{commit}\n{hashlib.sha256(data).hexdigest()}\n1.0\n" for name, data in files.items()
    }
    write_files(
        folder := tmp_path / ".cache/huggingface/download", {name: text.encode() for name, text in records.items()}
    )
    assert verified_commit(tmp_path, commit) == commit
    if change == "removed":
        (tmp_path / "README.md").unlink()
    elif change == "another commit":
        (folder / "README.md.metadata").write_text(records["README.md.metadata"].replace(commit, "cd" * 20))
    else:
        (tmp_path / ("README.md" if change == "edited" else "more.parquet")).write_text("x")
    assert verified_commit(tmp_path, commit) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hub [old]", ".hidden"])
def test_a_mirror_may_have_any_name(tmp_path, name):
    write_files(tmp_path / name / "org/set", SHARDS)
    assert rows_in(tmp_path / name, split="test") == OLD + NEW


def test_subsets_and_splits_are_chosen_as_on_the_hub(tmp_path):
    write_dataset(tmp_path / "org/set", {"a": {"test": OLD, "train": NEW}, "b": {"test": NEW}})
    (tmp_path / "org/set/a/train.parquet").unlink()
    assert rows_in(tmp_path, subset="b", split="test") == NEW
    assert [row["subset"] for row in rows_in(tmp_path, subset="*", split="test")] == ["a", "b", "b"]
    for options, words in (
        ({"split": "test"}, "hf:org/set needs a subset"),
        ({"subset": "c", "split": "test"}, 'has no subset "c"'),
        ({"subset": "b"}, "needs a `split`"),
        ({"subset": "a", "split": "train"}, "has no file at a/train.parquet"),
        ({"subset": "b", "split": "test", "encoding": "utf-8"}, "`encoding` doesn't apply"),
    ):
        with pytest.raises(InputError, match=words):
            rows_in(tmp_path, **options)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (dict([*SHARDS.items()][:1]) | card(configs=default("data/*")), "has only 1 of the 2 files of data/test"),
        ({"a.parquet": b"version https://git-lfs"} | card(configs=default("a.parquet")), "can't be read"),
        (card(configs=default("../other/a.parquet")), "outside the folder"),
        pytest.param(dict([*SHARDS.items()][:1]), "has only 1 of the 2 files", marks=pytest.mark.slow),
        pytest.param({"README.md": b"Hello"}, "can't be read", marks=pytest.mark.slow),
        pytest.param(
            {"a.parquet": parquet(NEW)}
            | card(configs=default("a.parquet"), dataset_info=declared(5, q="string", n="int64")),
            "has 2 rows in default/test, where its README.md says 5",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_copy_that_is_incomplete_is_refused(tmp_path, files, words):
    write_files(tmp_path / "org/set", files)
    with pytest.raises(InputError, match=words):
        rows_in(tmp_path, split="test")


def test_only_a_datasets_own_folder_is_found(tmp_path):
    write_dataset(tmp_path / "org/set", {"default": {"test": NEW}})
    write_dataset(tmp_path / "bare", {"default": {"test": NEW}})
    assert [mirrored(tmp_path, name) for name in ("org/set", "bare")] == [tmp_path / "org/set", tmp_path / "bare"]
    assert not any(mirrored(tmp_path, name) for name in ("org", "org/other", "org/../bare", str(tmp_path / "bare")))
    assert mirrored(None, "org/set") is None
    with pytest.raises(InputError, match="gone is not a folder"):
        mirrored(tmp_path / "gone", "org/set")
