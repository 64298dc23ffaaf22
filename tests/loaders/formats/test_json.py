import json

import pytest

from owed_loaders.formats import text
from owed_loaders.rows import MAX_DEPTH

ROWS = [{"q": "a\u2028b\x85c", "n": [1, 2.5e-7, None, {"z": True}]}, {"other": 10**30, "q": -1.0}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.txt", "t.csv"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r").rstrip(),
        "\n" + LINES.replace("\n", " \r\n\r\n\ufeff"),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
)
def test_lines_and_arrays_are_told_by_content(files, name, content):
    assert json.dumps(files.rows(name, content)) == json.dumps(ROWS)


@pytest.mark.parametrize("size", [4, 5, 7, 16])
def test_rows_and_lines_are_the_same_wherever_a_chunk_ends(files, monkeypatch, size):
    monkeypatch.setattr(text, "CHUNK_SIZE", size)
    tasks = files.tasks("t.json", json.dumps(ROWS * 3, indent=1).replace("\n", "\r\n"))
    assert [task.row for task in tasks] == ROWS * 3
    assert [task.line for task in tasks] == [2, 13, 17, 28, 32, 43]
    tasks = files.tasks("t.jsonl", LINES.replace("\n", "\r\n") * 2)
    assert [(task.line, task.row) for task in tasks] == list(enumerate(ROWS * 2, 1))
    assert "t.json:1: broken JSON at column 108" in files.refusal("t.json", "[" + '{"a": 10},' * 10 + '{"a": x}]')


def test_what_python_writes_beyond_json_gets_a_json_form(files):
    rows = files.rows("t.jsonl", '{"a": NaN, "b": -Infinity, "c": 1e999, "d": "\\ud83d \\ud83d\\ude00"}')
    assert rows == [{"a": None, "b": "-Infinity", "c": "Infinity", "d": "\ufffd 😀"}]


@pytest.mark.parametrize("content", ['{"version": 1, "data": [{"q": "x"}]}', '{"q": {"k": "x"}, "a": {"k": "y"}}'])
def test_a_lone_object_that_may_wrap_the_tasks_needs_format(files, content):
    assert "`format`" in files.refusal("t.json", content)
    assert files.rows("t.json", format="jsonl") == [json.loads(content)]


@pytest.mark.parametrize(
    ("name", "content", "line", "why"),
    [
        ("t.jsonl", '{"a": 1}\n\n{"a": \n{"a": 2}', 3, "broken JSON"),
        ("t.jsonl", '{"a": 1} {"a": 2}', 1, "broken JSON"),
        ("t.jsonl", '{"a": 1}\n[1]', 2, "this is a list"),
        ("t.jsonl", '{"a": 1}\nnull', 2, "this is null"),
        ("t.jsonl", '{"a": 1}\n{"b": {"c": 1, "c": 2}}', 2, 'the key "c" twice'),
        ("t.jsonl", '{"a": ' + "9" * 5000 + "}", 1, "too many digits"),
        ("t.json", '[\n{"a": 1},\n{"a": 1, "a": 2}]', 3, 'the key "a" twice'),
        ("t.jsonl", '{"a": 1, "a": "\\u003a"}', 1, 'the key "a" twice'),
        pytest.param("t.jsonl", '{"a": 1, "a": "%s"}' % ("b: " * 100), 1, 'the key "a" twice', id="long"),
        pytest.param(
            "t.jsonl", '{"a": [[]], "\\u0061": "%s"}' % ("\\u0022" * 100), 1, 'the key "a" twice', id="escapes"
        ),
        ("t.json", '[\n{"a": 1},\n"text"]', 3, "this is text"),
        ("t.json", '[\n{"a": 1}\n{"a": 2}]', 3, "a comma"),
        ("t.json", '[\n{"a": 1},\n{"a":\n oops}]', 4, "from line 3"),
        ("t.json", '[\n{"a": 1},\n{"a": 2}', 3, "cut short"),
        ("t.json", '[\n{"a": "cut', 2, "Unterminated"),
        ("t.json", '[{"a": 1}]\n[{"a": 2}]', 2, "more follows"),
    ],
)
def test_broken_json_is_refused_at_its_line(files, name, content, line, why):
    message = files.refusal(name, content)
    assert message.startswith(f"{name}:{line}: ")
    assert why in message


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_nesting_is_read_up_to_the_limit_and_refused_past_it(files, name):
    def nested(levels):
        return '{"q": 1, "a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    assert files.rows(name, nested(MAX_DEPTH)) == [json.loads(nested(MAX_DEPTH))]
    for levels in MAX_DEPTH + 1, 200_000:
        assert f"{name}:1: this row is nested past" in files.refusal(name, nested(levels))


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_a_table_by_columns_gives_its_rows_in_the_files_order(files, name):
    content = '{"q":{"10":"x","2":"y"},"a":{"2":null,"10":["1"]}}'

    assert files.rows(name, content) == [{"q": "x", "a": ["1"]}, {"q": "y", "a": None}]
    assert files.rows(name, format="jsonl") == [json.loads(content)]


@pytest.mark.parametrize(
    "content",
    [
        '{"q":{"0":"x","1":"y"},"a":{"0":"z"}}',
        '{"0":{"q":"x"},"1":{"q":"y"}}',
        '{"0":{"0":"x"},"1":{"0":"y"}}',
        '{"columns":["q"],"index":[0],"data":[["x"]]}',
    ],
)
def test_pandas_other_layouts_are_refused_with_the_one_to_use(files, content):
    assert 'orient="records"' in files.refusal("t.json", content)
