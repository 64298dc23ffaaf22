import uuid

import pytest

from support.hub import TOKEN, Hub, reader

OLD, NEW = [{"q": "old", "n": 1}], [{"q": "new", "n": 2}, {"q": "newer", "n": 3}]


@pytest.fixture(scope="module")
def server():
    with Hub() as running:
        yield running


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("hf")


@pytest.fixture(scope="module")
def read(server, home):
    with reader(server, home) as function:
        yield function


@pytest.fixture
def hub(server):
    server.fault = None
    return server


@pytest.fixture
def repo():
    return f"org/MathSet-{uuid.uuid4().hex[:8]}"


def test_a_split_is_read_and_its_commit_recorded(hub, read, repo):
    commit = hub.publish(repo, {"default": {"train": OLD, "test": NEW}})
    found = read(f"hf:{repo}", split="test")
    assert found == {"rows": NEW, "commit": commit, "notices": [], "place": f"hf:{repo} (test), row 2"}


def test_a_missing_split_lists_the_splits(hub, read, repo):
    hub.publish(repo, {"default": {"train": OLD, "test": NEW}})
    assert "needs a `split`. Choose from: train, test" in read(f"hf:{repo}")["error"]
    assert "train, test" in read(f"hf:{repo}", split="dev")["error"]


def test_a_subset_is_picked_and_a_missing_one_lists_them(hub, read, repo):
    hub.publish(repo, {"main": {"test": NEW}, "socratic": {"test": OLD}})
    assert read(f"hf:{repo}", subset="socratic", split="test")["rows"] == OLD
    assert "`subset` to one of: main, socratic" in read(f"hf:{repo}", split="test")["error"]
    assert "main, socratic" in read(f"hf:{repo}", subset="mian", split="test")["error"]


def test_a_revision_picks_its_commit_and_main_follows_the_hub(hub, read, repo):
    old = hub.publish(repo, {"default": {"test": OLD}})
    hub.refs[repo]["v1"] = old
    assert read(f"hf:{repo}", split="test")["rows"] == OLD
    hub.publish(repo, {"default": {"test": NEW}})
    assert read(f"hf:{repo}", split="test")["rows"] == NEW
    for revision in "v1", old:
        found = read(f"hf:{repo}", split="test", revision=revision)
        assert (found["rows"], found["commit"]) == (OLD, old)
    assert 'no revision "v2"' in read(f"hf:{repo}", split="test", revision="v2")["error"]


def test_a_gated_dataset_needs_a_token_even_once_cached(hub, read, repo):
    hub.publish(repo, {"default": {"test": NEW}})
    hub.gated.add(repo)
    assert "is gated" in read(f"hf:{repo}", split="test")["error"]
    assert read(f"hf:{repo}", split="test", token=TOKEN)["rows"] == NEW
    hub.publish(repo, {"default": {"test": OLD}})
    assert "is gated" in read(f"hf:{repo}", split="test")["error"]


def test_an_unknown_dataset_is_refused(hub, read, repo):
    assert "is not on the hub" in read(f"hf:{repo}", split="test")["error"]
    assert "is no hub id" in read("hf:org/name/main", split="test")["error"]
    assert "`delimiter` doesn't apply" in read(f"hf:{repo}", split="test", delimiter=";")["error"]


def test_an_unreachable_hub_is_served_only_from_the_revision_asked_for(hub, read, repo):
    old = hub.publish(repo, {"default": {"test": OLD}}, ref="v1")
    hub.publish(repo, {"default": {"test": NEW}})
    read(f"hf:{repo}", split="test", revision="v1")
    hub.fault = "unreachable"
    found = read(f"hf:{repo}", split="test", revision="v1")
    assert (found["rows"], found["commit"]) == (OLD, old)
    assert "from the cache" in found["notices"][0]
    assert "can't be reached" in read(f"hf:{repo}", split="test")["error"]


def test_a_hub_that_fails_part_way_never_gives_an_older_copy(hub, read, repo):
    hub.publish(repo, {"default": {"test": OLD}})
    assert read(f"hf:{repo}", split="test")["rows"] == OLD
    hub.publish(repo, {"default": {"test": NEW}})
    hub.fault = "no files"
    assert "the cache has no copy" in read(f"hf:{repo}", split="test")["error"]
    assert "the cache has no copy" in read(f"hf:{repo}", split="test", subset="other")["error"]


def test_a_card_may_give_a_folder_and_reading_options(hub, read, repo):
    card = b"---\nconfigs:\n- {config_name: a, data_dir: a, sep: ';'}\n---\n"
    commit = hub.publish_files(repo, {"README.md": card, "a/test.csv": b"q;n\nold;1\n"})
    for fault in None, "unreachable":
        hub.fault = fault
        found = read(f"hf:{repo}", split="test")
        assert (found["rows"], found["commit"]) == (OLD, commit)


def test_a_loading_script_is_not_run(hub, read, repo):
    hub.publish_files(repo, {f"{repo.removeprefix('org/')}.py": b"raise SystemExit"})
    assert "loading script" in read(f"hf:{repo}", split="test")["error"]


def test_several_subsets_come_from_one_commit_and_never_from_part_of_the_cache(hub, read, repo):
    subsets = {"b": {"test": NEW}, "all": {"test": OLD + NEW}, "a": {"test": OLD}, "extra": {"train": OLD}}
    commit = hub.publish(repo, subsets)
    rows = [row | {"subset": name} for name in "ab" for row in subsets[name]["test"]]
    assert read(f"hf:{repo}", split="test", subset=["a", "b"])["rows"] == rows
    assert 'Did you mean "all"?' in read(f"hf:{repo}", split="test", subset=["a", "alll"])["error"]

    hub.fault = "unreachable"
    assert 'no copy of revision "main" of the subset "all"' in read(f"hf:{repo}", split="test", subset="*")["error"]
    for fault in None, "unreachable":
        hub.fault = fault
        found = read(f"hf:{repo}", split="test", subset="*")
        assert (found["rows"], found["commit"]) == (rows, commit)
        assert "leaves out extra" in found["notices"][-2]
        assert "leaves out all" in found["notices"][-1]

    hub.fault = None
    hub.publish(repo, {"a": {"test": NEW}})
    assert read(f"hf:{repo}", split="test", subset="*")["rows"] == [row | {"subset": "a"} for row in NEW]
    assert read(f"hf:{repo}", split="test", subset="*", revision=commit)["rows"] == rows


def test_a_dataset_with_no_card_has_one_subset(hub, read, repo):
    hub.publish_files(repo, {"test.jsonl": b'{"q": "old"}\n'})
    for fault in None, "unreachable":
        hub.fault = fault
        assert read(f"hf:{repo}", split="test", subset="*")["rows"] == [{"q": "old", "subset": "default"}]


def test_offline_mode_reads_each_revision_from_the_cache(hub, read, repo, home):
    old = hub.publish(repo, {"default": {"test": OLD}}, ref="v1")
    new = hub.publish_files(repo, {"test.jsonl": b'{"q": "new", "n": 2}\n{"q": "newer", "n": 3}\n'})
    hub.publish(f"{repo}-two", {"a": {"test": OLD}, "b": {"test": NEW}})
    read(f"hf:{repo}", split="test")
    read(f"hf:{repo}", split="test", revision="v1")
    read(f"hf:{repo}-two", split="test", subset="b")
    with reader(hub, home, offline=True) as offline:
        for revision, rows, commit in (None, NEW, new), ("v1", OLD, old), (new, NEW, new):
            found = offline(f"hf:{repo}", split="test", revision=revision)
            assert (found["rows"], found["commit"]) == (rows, commit)
        assert "one of: test" in offline(f"hf:{repo}", split="train")["error"]
        assert "no copy" in offline(f"hf:{repo}", split="test", revision="0" * 40)["error"]
        assert offline(f"hf:{repo}-two", split="test", subset="b")["rows"] == NEW
        assert "no copy" in offline(f"hf:{repo}-two", split="test", subset="a")["error"]
        assert "needs a subset" in offline(f"hf:{repo}-two", split="test")["error"]
