import gzip

import pytest

from owed_loaders.rows import MAX_SIZE

ROWS = [{"q": "“Café” – 5 €", "a": "ü"}]
CONTENT = {
    "t.csv": "q,a\n“Café” – 5 €,ü\n",
    "t.jsonl": '{"q": "“Café” – 5 €", "a": "ü"}\n',
    "t.json": '[{"q": "“Café” – 5 €", "a": "ü"}]',
}


@pytest.mark.parametrize("name", CONTENT)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"])
def test_encodings_give_the_same_rows_gzipped_or_not(files, name, encoding):
    data = CONTENT[name].encode(encoding)
    assert files.rows(name, data) == files.rows(f"{name}.gz", gzip.compress(data)) == ROWS
    assert ("Windows-1252" in files.notices) == (encoding == "cp1252")
    assert files.rows(name, encoding=encoding) == ROWS


@pytest.mark.parametrize("text", ["„Fuß“", "«\u00a0été\u00a0»", "“CAFÉ”", "äöüß", "àéîõü £5"])
def test_windows_1252_that_resembles_something_else_is_still_read(files, text):
    assert files.rows("t.csv", f"q,a\n{text},1\n".encode("cp1252")) == [{"q": text, "a": "1"}]


def test_a_late_first_accent_is_still_windows_1252(files):
    rows = files.rows("t.csv", b"q,a\n" + b"plain text,1\n" * 50_000 + b"caf\xe9,2\n")
    assert (len(rows), rows[-1]["q"]) == (50_001, "café")
    assert len(files.findings.notices) == 1


@pytest.mark.parametrize("gap", [0, 50_000])
@pytest.mark.parametrize("order", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_mixed_encodings_are_refused(files, gap, order):
    first, last = ("café,1\n".encode(each) for each in order)
    message = files.refusal("t.csv", b"q,a\n" + first + b"plain text,1\n" * gap + last)
    assert message.startswith((f"t.csv:{gap + 3}: ", "t.csv:2: "))
    assert "`encoding`" in message


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "Привет"), ("shift_jis", "こんにちは"), ("gbk", "你好世界")])
def test_another_script_is_not_taken_for_windows_1252(files, encoding, word):
    assert "`encoding`" in files.refusal("t.csv", f"q,a\n{word},1\n".encode(encoding))
    assert files.rows("t.csv", encoding=encoding) == [{"q": word, "a": "1"}]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (gzip.compress(b"q,a\n" + b"x,1\n" * 99, mtime=0)[:-9], "cut short"),
        (gzip.compress(b"q,a\nx,1\n", mtime=0)[:-8] + b"\1" * 8, "damaged"),
        (b"```csv\nq,a\nx,1\n```\n", "Markdown fence"),
        (b"PK\x03\x04\x14\0", "Excel workbook"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:1\n", "git lfs pull"),
        (b"q,a\nx,1\n" + bytes(40), "t.csv:3: there is a zero byte"),
        ("q,a\nx,1\n".encode("utf-16")[:-1], "is not utf-16-le"),
    ],
)
def test_a_damaged_file_or_one_of_another_kind_is_refused(files, content, why):
    assert why in files.refusal("t.csv", content)


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [("t.jsonl", b'{}\n{"q": "', b"x"), ("t.json", b'[\n{"q": "', b"x"), ("t.csv", b'q,a\nx,"', b"x" * 999 + b"\n")],
    ids=["jsonl", "json", "csv"],
)
def test_a_row_past_the_size_limit_is_refused(files, name, start, filler):
    megabyte = gzip.compress(filler * (1_000_000 // len(filler)))
    content = gzip.compress(start) + megabyte * (MAX_SIZE // 100_000)
    assert f"{name}:2: this row is over the limit" in files.refusal(name, content)
