from unittest import mock

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from owed_loaders.errors import InputError
from owed_loaders.rows import Located
from owed_runner.sweep import templates
from owed_runner.sweep.templates import Template

ROW = {"self": "me"} | {
    "q": "{{ 7 * 7 }} <b>",
    "n": 3,
    "yes": True,
    "hint": None,
    "two words": "w",
    "range": "r",
    "list": ["é<", 1],
}


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("Q: {{ q }} {{ n }}\n", "Q: {{ 7 * 7 }} <b> 3\n"),
        ("{{ q | trim }} {{ yes }} {{ range }}", "{{ 7 * 7 }} <b> True r"),
        ("{{ row['two words'] }}", "w"),
        ("{{ self }} {{ n }}", "me 3"),
        ("{% if hint %}a{% endif %}{% if absent %}b{% endif %}{{ hint | default('c') }}{{ hint is none }}", "cTrue"),
        ("{{ list | tojson }}", '["é<", 1]'),
        ("{% for item in list %}{{ loop.index }}{{ item }}{% endfor %}", "1é<21"),
    ],
)
def test_a_template_renders_a_row_as_data(text, rendered):
    assert Template(text, "prompt").render(ROW) == rendered


@pytest.mark.parametrize(
    "text", ["{{ hint }}", "{{ hint | trim }}", "{{ 'a' ~ hint }}", "{{ list.pop() }}", "{{ lipsum() }}"]
)
def test_a_null_is_never_printed_and_a_row_is_never_changed(text):
    with pytest.raises(Exception, match=r"undefined|unsafe"):
        Template(text, "prompt").render(ROW)


def test_jinjas_own_self_is_never_printed():
    with pytest.raises(ValueError, match="Write row"):
        Template("{{ self }}{% if q %}!{% endif %}", "prompt").render(ROW)


NAMES = ["q", "n", "yes", "hint", "list", "absent", "row", "self", "not", "if", "in", "loop", "read", "_", "é", "1"]
NAMES += [*jinja2.Environment().globals, "true", "True", "false", "False", "none", "None", "caller", "super", "varargs"]
PARTS = st.sampled_from(["{", "}", "{{", "}}", "{%", "{#", "#}", "%", "-", " ", "\n", "\r", "\x0b", "\u2028", "a", "é"])


def outcome(text):
    try:
        template = Template(text, "prompt")
        task = Located(ROW | dict.fromkeys(NAMES[6:], "own"), "t.jsonl", 1)
        return template.columns, template.looped, template.value_of(task), template.render_task(task)
    except InputError as error:
        return str(error)


def assert_jinja_agrees(text):
    with mock.patch.object(templates, "_plain_pieces", return_value=None):
        expected = outcome(text)
    assert outcome(text) == expected


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("around", ["{{%s}}", " {{ %s }}\n", "Q: {{ %s }}", "{{{ %s }}}", "{{ %s }}\r\n."])
def test_a_name_means_what_it_does_to_jinja(name, around):
    assert_jinja_agrees(around % name)


@given(st.lists(PARTS | st.sampled_from(NAMES[:6]).map("{{{{ {} }}}}".format), max_size=6).map("".join))
def test_a_plain_template_is_filled_in_as_jinja_would(text):
    assert_jinja_agrees(text)
