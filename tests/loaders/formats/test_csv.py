import pytest

ROWS = [{"question": "What is 1,5 + 2?", "answer": "3"}, {"question": 'Say "café"; twice', "answer": "café"}]
BODY = '"What is 1,5 + 2?",3\n"Say ""café""; twice",café\n'
CLEAN = f"question,answer\n{BODY}"


def separated(by):
    return f'question{by}answer\nWhat is 1,5 + 2?{by}3\n"Say ""café""; twice"{by}café\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.rstrip(),
        CLEAN + "\x1a",
        "\n ,\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        f"question,answer,,\n{BODY}",
        f" question , answer\u00a0\n{BODY}",
        "," + CLEAN.replace("\n", "\n,"),
        *map(separated, ";\t|"),
        "sep=;\n" + separated(";"),
        '\ufeff"sep=^"\r\n' + separated("^"),
    ],
)
def test_a_table_saved_another_way_gives_the_same_rows(files, content):
    assert files.rows("t.csv", content) == ROWS
    assert not files.notices


@pytest.mark.parametrize(
    "title",
    [
        "Maths tasks\n",
        "Tasks\n",
        "Sample input\n",
        "Maths tasks,\n,\n",
        "tasks\n\n",
        "Author,Ann Lee\n\n",
        "Maths tasks\nExported by Ann, 3 May 2024\n\n",
        "Exported:,2024-05-03\n",
        "# made by a script, do not edit\n",
        '"Two\nlines",\n',
        'The "best" tasks; v2\n',
    ],
)
@pytest.mark.parametrize("table", [CLEAN, separated(";")])
def test_title_rows_are_skipped_with_a_notice(files, title, table):
    assert files.rows("t.csv", title + table) == ROWS
    assert "skipped" in files.notices


@pytest.mark.parametrize("title", ["Maths tasks\n", "Tasks\n\n", "Maths tasks,\n", "Exported:,2024-05-03\n"])
def test_titles_are_found_over_names_of_any_kind(files, title):
    assert files.rows("t.csv", f"{title}frage,antwort\nWarum?,3\n") == [{"frage": "Warum?", "antwort": "3"}]


@pytest.mark.parametrize(
    "content",
    [
        "Q1?,A1?\nParis,France\nRome,Italy\n",
        "Question,2024\nParis,France\nWhy?,1\n",
        "0,1\nParis,France\nRome,Italy\n",
        "Question text,Gold answer\n\nfoo,bar\nx,y\n",
        "kind,body\nquestion,text\nWhy?,1\n",
        "What is asked?\nyes\nWhy not?\n",
        "question\n\nHello, world\nBye, moon\n",
        "question\nWhy?\n\nfoo,bar\nx,y\n",
        "Question, in full\nWhat?\nWhy?\n",
    ],
)
def test_an_odd_header_is_not_taken_for_a_title(files, content):
    tasks = files.tasks("t.csv", content)
    assert ",".join(tasks[0].row) == content.splitlines()[0]
    assert "title" not in files.notices


def test_a_word_that_may_be_title_or_header_needs_header_row(files):
    assert "`header_row` to 2 or 1" in files.refusal("t.csv", "colours\nred,green\nblue,pink\n")
    assert files.rows("t.csv", header_row=1) == [{"colours": "red,green"}, {"colours": "blue,pink"}]
    assert files.rows("t.csv", header_row=2) == [{"red": "blue", "green": "pink"}]
    assert "no header on this line" in files.refusal("t.csv", header_row=9)


def test_two_separators_that_fit_need_delimiter(files):
    assert "Set `delimiter`" in files.refusal("t.csv", "a,b;c\n1,2;3\n")
    assert files.rows("t.csv", delimiter=";") == [{"a,b": "1,2", "c": "3"}]


@pytest.mark.parametrize("name", ["question", "Question", "Question text"])
@pytest.mark.parametrize(
    "lines",
    [
        ["Hello, world", "Goodbye, moon"],
        ["Add 1, 2, and 3.", "Why; or why not?", "plain"],
        ["one;two", "no separator", "a|b, c"],
        ["Hello, world"],
        ["yes", "no", "maybe"],
    ],
)
def test_one_column_keeps_its_commas_and_semicolons(files, name, lines):
    assert files.rows("t.csv", "\n".join([name, *lines])) == [{name: line} for line in lines]


def test_one_column_may_have_quotes_a_title_and_empty_columns(files):
    rows = [{"q": "a, b"}, {"q": "two\nlines"}]
    assert files.rows("t.csv", 'q\n"a, b"\n"two\nlines"\n') == rows
    assert files.rows("t.csv", 'My tasks\n\nq\n"a, b"\n"two\nlines"\n') == rows
    assert files.rows("t.csv", 'My tasks;;\n;;\nq;;\na, b;;\n"two\nlines";;\n') == rows


@pytest.mark.parametrize(
    "text",
    ["007", "42", "None", "NA", "true", "=1+1", "'=1", " x ", '5" nail', "{{ 1 }}", "a\u2028b\x85", "x" * 200_000],
)
def test_cells_are_never_coerced(files, text):
    assert files.rows("t.csv", f"q,a\nx,{text}\n") == [{"q": "x", "a": text}]


def test_quoted_cells_keep_their_line_ends_and_rows_their_first_line(files):
    tasks = files.tasks("t.csv", 'q,a\r\n"a\r\nb\rc\n\nd","{""a"": 1}"\r\n\r\nx,y')
    assert tasks[0].row == {"q": "a\r\nb\rc\n\nd", "a": '{"a": 1}'}
    assert [task.place for task in tasks] == ["t.csv:2", "t.csv:8"]


def test_a_short_row_lacks_its_last_columns(files):
    assert files.rows("t.csv", "q,a\nx,\ny\n") == [{"q": "x", "a": ""}, {"q": "y"}]
    assert "t.csv:3 has fewer cells" in files.notices


def test_a_repeated_header_is_no_task(files):
    assert files.rows("t.csv", f"\ufeff{CLEAN}" * 2) == ROWS * 2
    assert "t.csv:4 repeats the header" in files.notices


def test_a_space_after_every_separator_belongs_to_it(files):
    assert files.rows("t.csv", 'q, a\nx, "1, 2"\n') == [{"q": "x", "a": "1, 2"}]
    assert files.rows("t.csv", 'q, a\nx,"1, 2"\ny, 3\n') == [{"q": "x", "a": "1, 2"}, {"q": "y", "a": "3"}]
    assert files.rows("t.csv", "q, a\nx, 1\n", delimiter=",") == [{"q": "x", "a": " 1"}]


def test_bare_quotes_in_a_tsv_are_text(files):
    rows = files.rows("t.tsv", 'q\ta\n"Yes"\t1\n"Hi," she said\t2\n')
    assert [row["q"] for row in rows] == ['"Yes"', '"Hi," she said']
    assert "read as text" in files.notices


def test_a_tsv_quote_that_may_join_two_rows_needs_format(files):
    assert "plain-tsv" in files.refusal("t.tsv", 'q\ta\n"Tis\t1\n5"\t2\n')
    assert [row["q"] for row in files.rows("t.tsv", format="plain-tsv")] == ['"Tis', '5"']
    assert files.rows("t.tsv", format="csv") == [{"q": "Tis\t1\n5", "a": "2"}]


@pytest.mark.parametrize(
    ("content", "line", "why"),
    [
        ("q,a\nx,1\ny,2,3\n", 3, "3 cells, but the header has 2"),
        ("q,a\nfoo,bar,baz\nx,y,z\nx,y,z\n", 2, "3 cells"),
        ("q,a\n\nfoo,bar,baz\nx,y,z\n", 3, "3 cells"),
        ("q,a\n" + "x,1\n" * 500 + "y,2,3\n", 502, "3 cells"),
        ('q,a\nx,1\n"y,2\nz,3\n', 3, "unclosed quote"),
        ('q,a\n"x,1\n"y",2\n', 2, "unclosed quote"),
        ('"q,a\nx,1\n', 1, "unclosed quote"),
        ('q\nx\n"y\nz\n', 3, "unclosed quote"),
        ('q\ta\nx\t1\n"y\t2\nz\t3\n', 3, "unclosed quote"),
        ('q,a\n"Hi" she said,1\n', 2, "text follows the quote"),
        ("q,a, q\n1,2,3\n", 1, "'q' twice"),
        ("q,,a\n1,2,3\n", 2, "header is blank"),
        (",q,a\nfirst,x,y\n", 2, "index_label"),
        ("q,\nWhy?,2\nHow?,3\n", 2, "header is blank"),
        ("q,\nfoo,bar\nx,y\n", 2, "blank"),
    ],
)
def test_a_broken_table_is_refused_at_its_line(files, content, line, why):
    message = files.refusal("t.csv", content)
    assert message.startswith(f"t.csv:{line}: ")
    assert why in message


@pytest.mark.parametrize(
    ("last", "warned"), [("Total,3", True), (",GRAND TOTAL:", True), ("Total of 1 and 2?,3", False)]
)
def test_a_last_row_that_looks_like_a_sum_is_kept_and_named(files, last, warned):
    assert len(files.rows("t.csv", f"{CLEAN}{last}\n")) == 3
    assert ("t.csv:4 starts with" in files.notices) == warned


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (",q,a\n0,x,y\n1,z,\n", [{"q": "x", "a": "y"}, {"q": "z", "a": ""}]),
        (",question\n17,Why?\n3,How?\n", [{"question": "Why?"}, {"question": "How?"}]),
        ('"";"q";"a"\n"1";"x";2\n', [{"q": "x", "a": "2"}]),
        (",q,a\n0,,\n1,x,y\n", [{"q": "x", "a": "y"}]),
        (",0,1\n0,x,y\n1,z,w\n", [{"0": "x", "1": "y"}, {"0": "z", "1": "w"}]),
    ],
)
def test_the_unnamed_index_that_pandas_writes_is_no_column(files, content, rows):
    assert files.rows("t.csv", content) == rows
