import pytest

from owed_runner.sweep.templates import Template

ROW = {"q": "{{ 7 * 7 }} <b>", "n": 3, "yes": True, "hint": None, "two words": "w", "range": "r", "list": ["é<", 1]}


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("Q: {{ q }} {{ n }}\n", "Q: {{ 7 * 7 }} <b> 3\n"),
        ("{{ q | trim }} {{ yes }} {{ range }}", "{{ 7 * 7 }} <b> True r"),
        ("{{ row['two words'] }}", "w"),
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
