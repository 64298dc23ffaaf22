"""A dataset's folder on disk, and several of its subsets read as one source."""

import pytest

import owed
from support.hub import write_dataset

A, B, C = ([{"q": f"{name}{n}", "n": n} for n in range(3)] for name in "abc")


def write(files, **subsets):
    write_dataset(files.folder / "set", {name: {"test": rows} for name, rows in subsets.items()})


def tagged(rows, name, column="subset"):
    return [row | {column: name} for row in rows]


def test_one_subset_is_read_as_it_is_and_several_name_theirs(files):
    write(files, b=B, a=A)

    assert files.rows("set", subset="a", split="test") == A
    assert files.rows("set", subset=["a"], split="test") == tagged(A, "a")
    assert files.rows("set", subset=["b", "a"], split="test") == tagged(B, "b") + tagged(A, "a")
    assert files.rows("set", subset="*", split="test") == tagged(A, "a") + tagged(B, "b")
    assert not files.notices
    assert list(owed.tasks(files.folder / "set", subset=("b", "a"), split="test", limit=4))[2:] == [
        B[2] | {"subset": "b"},
        A[0] | {"subset": "a"},
    ]


@pytest.mark.parametrize(
    ("subsets", "kept", "notice"),
    [
        ({"a": A, "b": B, "every": B + A}, "a b", "leaves out every, as its rows are those of a, b."),
        ({"a": A, "b": B, "c": C, "ab": A + B, "abc": A + B + C}, "a b c", "leaves out ab,"),
        ({"a": A, "b": B, "every": tagged(A, "a", "topic") + tagged(B, "b", "topic")}, "a b", "leaves out every"),
        ({"a": A, "b": B, "copy": A}, "a b", "leaves out copy, as its rows are all in a."),
        ({"easy": A, "full": A + B}, "full", "leaves out easy, as its rows are all in full."),
        ({"a": A, "b": B, "empty": []}, "a b", 'leaves out empty, with no rows in the split "test".'),
        ({"a": A, "all": B}, "a all", ""),
        ({"a": A, "b": A[1:] + B}, "a b", ""),
        ({"a": A, "b": [{"text": "other", "n": 0}], "c": [{"words": "x"}]}, "a b c", ""),
    ],
)
def test_a_star_leaves_out_what_only_repeats_other_subsets(files, subsets, kept, notice):
    write(files, **subsets)

    rows = files.rows("set", subset="*", split="test")

    assert rows == [row for name in kept.split() for row in tagged(subsets[name], name)]
    assert notice in files.notices if notice else not files.notices


def test_a_subset_without_the_split_is_left_out_of_a_star_and_refused_in_a_list(files):
    write_dataset(files.folder / "set", {"a": {"test": A}, "extra": {"train": B}})

    assert files.rows("set", subset="*", split="test") == tagged(A, "a")
    assert 'leaves out extra, with no rows in the split "test"' in files.notices
    assert 'no rows in the split "test" of extra' in files.refusal("set", subset=["a", "extra"], split="test")
    assert "one of: test, train" in files.refusal("set", subset="*", split="tset")
    assert "needs a `split`" in files.refusal("set", subset="*")


@pytest.mark.parametrize("own", ["subset", "Subset"])
def test_a_column_of_the_data_is_never_overwritten(files, own):
    write(files, a=A, b=tagged(B, "mine", own))

    rows = files.rows("set", subset="*", split="test")

    assert rows == tagged(A, "a", "source_subset") + tagged(tagged(B, "mine", own), "b", "source_subset")
    assert 'is in "source_subset"' in files.notices


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset": ["anatomy", "virolgy"]}, 'no subset "virolgy". Did you mean "virology"?'),
        ({"subset": "virolgy"}, 'Did you mean "virology"?'),
        ({}, "needs a subset. Set `subset` to one of: anatomy, virology."),
        ({"subset": ["anatomy", "anatomy"]}, 'has "anatomy" twice'),
        ({"subset": []}, "`subset` is empty"),
        ({"subset": ["anatomy", "*"]}, 'Write "*" alone'),
        ({"subset": [1]}, "must be a name in quotes"),
        ({"subset": "*", "revision": "main"}, "`revision` doesn't apply"),
    ],
)
def test_a_bad_choice_of_subsets_is_refused(files, options, message):
    write(files, anatomy=A, virology=B)

    assert message in files.refusal("set", split="test", **options)


def test_a_source_with_no_subsets_says_so(files):
    files.write("plain/tasks.jsonl", '{"q": 1}\n')

    for name in "plain", "plain/tasks.jsonl", "plain/*.jsonl", "s3://bucket/key":
        assert "has no subsets" in files.refusal(name, subset="*")
    assert 'Did you mean "plain"?' in files.refusal("plian", subset="*")


def test_a_card_may_name_its_files_in_each_of_the_hubs_ways(files):
    card = """---
configs:
- {config_name: no, data_files: [{split: test, path: ["x/b-*", x/a.jsonl]}], default: true}
- {config_name: 2024, data_files: x/a.jsonl}
- {config_name: folder, data_dir: y}
- {config_name: gone, data_files: z/*}
- {config_name: outside, data_files: ../other.jsonl}
---
"""
    files.write("set/README.md", card.replace("\n", "\r\n"))
    for name in "x/a", "x/b-2", "x/b-1", "y/test-00", "y/train-00":
        files.write(f"set/{name}.jsonl", f'{{"q": "{name}"}}\n')

    assert files.rows("set", split="test") == [{"q": "x/b-1"}, {"q": "x/b-2"}, {"q": "x/a"}]
    assert files.rows("set", subset="2024", split="train") == [{"q": "x/a"}]
    assert files.rows("set", subset="folder", split="test") == [{"q": "y/test-00"}]
    assert "z/*, where there is no file" in files.refusal("set", subset="gone", split="train")
    assert "outside the folder" in files.refusal("set", subset="outside", split="train")


@pytest.mark.parametrize("card", ["configs: [{config_name: a, data_files: a/*}]", "configs: [", "configs: [a]"])
def test_a_folders_own_files_are_read_whatever_its_card_says(files, card):
    files.write("set/README.md", f"---\n{card}\n---\n")
    files.write("set/tasks.jsonl", '{"q": 1}\n')

    assert files.rows("set") == [{"q": 1}]
    assert "README.md" in files.refusal("set", subset="*", split="train")
