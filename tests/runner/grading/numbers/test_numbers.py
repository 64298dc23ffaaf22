import re
from fractions import Fraction
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owed_runner.grading.numbers import last_number, reading, value_of


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("She keeps 15, in all.", "15"),
        ("It costs $1,250.00.", "1250"),
        ("A change of -7.", "-7"),
        ("A change of \u22127.", "-7"),
        ("He is down -$40", "-40"),
        ("He is down $-40", "-40"),
        ("x=-3", "-3"),
        ("Pages 10-12", "12"),
        ("(5)-2", "2"),
        ("So **72**.", "72"),
        ("That leaves 3/4 of it.", "3/4"),
        ("About .5 litres", "1/2"),
        ("It ends.5 are left", "5"),
        ("Down by 50%.", "50"),
        ("The rolls were 1,2,3", "3"),
        ("Either 12 or 1, 2345", "2345"),
        ("It is 12345678901234567891", "12345678901234567891"),
        ("About 1.5e3 of them", "1500"),
        (r"\boxed{12{,}000}", "12000"),
        (r"\$\frac{1}{2}", "1/2"),
        ("- 8 eggs", "8"),
    ],
)
def test_the_last_number_has_the_value_that_a_reader_sees(reply, value):
    assert value_of(last_number(reply)) == Fraction(value)


@pytest.mark.parametrize("reply", ["", "I can't work this out.", "-", "..."])
def test_a_reply_with_no_number_gives_nothing(reply):
    assert last_number(reply) is None


@pytest.mark.parametrize("text", ["12 or 13", "1/0", "seven", "1,2,3", "nan", "9" * 5000])
def test_what_is_not_one_number_has_no_value(text):
    assert value_of(text) is None


PARTS = [
    "so it is ",
    "x" * 70,
    "-",
    "1",
    ",000",
    " 1/2",
    " x 10^",
    "\\frac{3}{4}",
    ".",
    " ",
    "m^2",
    "€",
    "minus ",
    ",5",
]


@given(st.lists(st.sampled_from(PARTS), max_size=90).map("".join))
def test_the_shortcuts_for_a_texts_end_give_what_reading_it_all_does(text):
    with mock.patch.multiple(reading, _TAIL=len(text), _PLAIN_ENDING=re.compile("(?!)")):
        in_full = last_number(text)

    assert last_number(text) == in_full
