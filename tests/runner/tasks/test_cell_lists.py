"""Lists in the cells of a CSV, and options in columns of their own."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import owed
from owed_runner.sweep.cell_lists import list_in
from support.endpoint import said
from support.local import run_here

FORMS = {"json": json.dumps, "pandas": repr, "datasets": lambda items: str(np.array(items, dtype=object))}
COLUMNS = ["{{ A }}", "{{ B }}", "{{ C }}", "{{ D }}"]


def use_csv(project, rows, **keys):
    writer = csv.DictWriter(text := io.StringIO(), ["uid", *rows[0]])
    writer.writeheader()
    writer.writerows({"uid": number, **row} for number, row in enumerate(rows))
    project.write("tasks.csv", text.getvalue())
    project.benchmark.update(source="tasks.csv", **keys)


def list_warnings(project):
    return [each for each in owed.plan(project.save()).warnings if "parse_list" in each]


@given(st.lists(st.text(), max_size=12) | st.lists(st.integers() | st.booleans() | st.none(), max_size=12))
def test_each_form_gives_back_the_list_that_was_written(items):
    assert [list_in(write(items)) for write in FORMS.values()] == [items] * 3


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("[ 1.   2.5 -3. ]", [1.0, 2.5, -3.0]),
        ("[1.e-05 2.e+03]", [0.00001, 2000.0]),
        ("[[1 2]\n [3 4]]", [[1, 2], [3, 4]]),
        ("[np.str_('a'), np.int64(1), nan]", ["a", 1, None]),
        ("[array(['a', 'b'], dtype=object) array(['c'], dtype='<U1')]", [["a", "b"], ["c"]]),
        ("[{'role': 'user'}\n {'role': 'tool'}]", [{"role": "user"}, {"role": "tool"}]),
    ],
)
def test_numpys_numbers_and_nested_values_are_read(cell, items):
    assert list_in(cell) == items


@pytest.mark.parametrize(
    "cell",
    ["", "a", "[a, b]", "[0, 1)", "[1-2]", "[007]", "['a''b']", "['a'] ['b']", "[1 2 ... 9]", "[f()]", r"['\frac12']"],
)
def test_other_text_is_no_list(cell):
    assert list_in(cell) is None


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("aliases", [["Lima, Peru", "Lima"], [5, 4], [None, "Lima"]])
def test_a_target_that_spells_a_list_is_warned_of_until_it_is_parsed(project, endpoint, form, aliases):
    rows = [{"question": "Peru?", "aliases": FORMS[form](aliases)}]
    use_csv(project, rows, target="{{ aliases }}", extract="whole", graders=["exact"])
    endpoint.answer = lambda request: said(str(aliases[-1]))
    (warning,) = list_warnings(project)
    assert 'target = "{{ aliases | parse_list }}"' in warning

    project.benchmark["target"] = "{{ aliases | parse_list }}"

    assert list_warnings(project) == []
    assert run_here(project).cells[0].passed == 1


@pytest.mark.parametrize(
    ("target", "grader"), [("[0, 1]", "math"), ('["a"]', "json"), ("[" * 200 + "]" * 200, "exact")]
)
def test_a_list_that_is_one_answer_gets_no_warning(project, target, grader):
    use_csv(project, [{"question": "Q", "answer": target}], graders=[grader])

    assert list_warnings(project) == []


def test_a_real_list_of_numbers_stays_one_answer_with_no_warning(project):
    project.rows, project.benchmark["graders"] = [{"uid": 0, "question": "Sort.", "answer": [1, 2]}], ["exact"]

    assert ([task.target for task in owed.tasks(project.save())], list_warnings(project)) == (["[1, 2]"], [])


@pytest.mark.parametrize("cell", ['["one", "two"', "['one' 'two' ... 'z']"])
def test_a_broken_list_of_turns_is_refused(project, cell):
    use_csv(project, [{"question": "Q", "answer": "1", "turns": cell}], turns="{{ turns }}")

    with pytest.raises(owed.InputError, match=r"turns: on tasks\.csv:2, .* begins like a list"):
        owed.plan(project.save())


def test_a_cell_that_is_no_list_is_refused_at_its_row(project):
    rows = [{"question": "Q", "answer": answer} for answer in ("['a']", "b")]
    use_csv(project, rows, target="{{ answer | parse_list }}")

    with pytest.raises(owed.InputError, match=r"tasks\.csv:3: parse_list needs a list .* and got 'b'"):
        owed.plan(project.save())


@pytest.mark.parametrize("form", FORMS)
def test_each_form_serves_as_choices(project, form):
    rows = [{"options": FORMS[form](["Quito", "St. John's", "La Paz"]), "answer": 2}]
    use_csv(project, rows, prompt="{{ lettered }}", choices="{{ options }}")

    (task,) = owed.tasks(project.save())

    assert (task.prompt, task.target) == ("A. Quito\nB. St. John's\nC. La Paz", "C")


@pytest.mark.parametrize(
    ("choices", "cells", "prompt"),
    [
        (COLUMNS, ["Yes", "No", "", " "], "A. Yes\nB. No"),
        (COLUMNS, ["Yes", 0, None, None], "A. Yes\nB. 0"),
        (COLUMNS, ["Yes", "No"], "A. Yes\nB. No"),
        (COLUMNS, ["Yes", "", "No", ""], "A. Yes\nB. \nC. No"),
        ("{{ [A, B, C, D] }}", ["Yes", "No", "", ""], "A. Yes\nB. No"),
        (["{{ A }}", "{{ B | default('Neither') }}"], ["Yes", None, "", ""], "A. Yes\nB. Neither"),
        ("{{ A }}", [["Yes", ""], "", "", ""], "A. Yes\nB. "),
    ],
)
def test_empty_cells_at_the_end_are_not_options(project, choices, cells, prompt):
    project.rows = [{"uid": 0, "answer": "A", **dict(zip("ABCD", cells, strict=False))}]
    if len(cells) < 4:
        project.rows.append({"uid": 1, "answer": "A", **dict(zip("ABCD", "wxyz", strict=True))})
    project.benchmark.update(prompt="{{ lettered }}", choices=choices)

    assert next(iter(owed.tasks(project.save()))).prompt == prompt


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ({"A": "x", "B": "y", "C": "", "D": "", "answer": "C"}, "any of its 2 options"),
        ({"A": "", "B": "", "C": "", "D": "", "answer": "A"}, "all empty"),
        ({"A": "x", "B": "y", "C": "z", "E": "w", "answer": "A"}, 'uses "D"'),
        ({"A": "x", "B": "y", "C": "z", "E": "w", "answer": "D"}, r"choices\.3 is empty or missing"),
    ],
)
def test_an_empty_right_option_or_a_missing_column_is_refused(project, row, why):
    project.rows = [{"uid": 0, **row}]
    project.benchmark.update(prompt="{{ lettered }}", choices=COLUMNS)

    with pytest.raises(owed.InputError, match=why):
        owed.plan(project.save())
