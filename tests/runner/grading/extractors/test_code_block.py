import pytest

from owed_runner.grading.extractors.code_block import code_block

SOLUTION = "def f(x):\n    return x"


@pytest.mark.parametrize(
    "reply",
    [
        "{}",
        "```python\n{}\n```",
        "```\n{}\n```",
        "~~~Python\n{}\n~~~",
        "Here you go: ```python\n{}```",
        "```python\r\n{}\r\n```\r\n",
        "```python\n{}",
        "Here it is:\n\n{}\n\nThis returns x.",
        "```python\ndef f(x):\n    return 0\n```\nNo, rather:\n```python\n{}\n```",
        "```python\n{}\n```\nTry it:\n```python\nprint(f(1))\n```\nIt prints:\n```\n1\n```",
        "```bash\npip install x\n```\n```python\n{}\n```\n```bash\npython f.py\n```",
        "```python\n{}\n```\n```python\ndef test_f():\n    assert f(1)\n```",
        "```python\n{}\n```\nFor example:\n```python\nprint(f(",
        "```python\n{}\n``` Done.",
        "```python\n{}\n```\nThe signature:\n```python\ndef f(x):\n```",
        "```python\n{}\n```\nThe signature:\n```python\ndef f(x):\n    'Gives x.'\n    ...\n```",
        "```python\n{}\n```\nThe key line:\n```python\nreturn x\n```",
        "```python\n{}\n```\n```python\nclass T(unittest.TestCase):\n    def test(self): f(1)\n```",
    ],
)
def test_the_solution_is_taken_and_not_what_surrounds_it(reply):
    assert code_block(reply.format(SOLUTION)) == SOLUTION


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("\n    y = 1\n    return y\n", "    y = 1\n    return y"),
        ("```python\n    return 1\n```", "    return 1"),
        ("    return 1\n```\nThat is the body.", "    return 1"),
        ("1. Write:\n   ```python\n   def f():\n       pass\n   ```", "def f():\n    pass"),
        ("```python\nimport re\n```\nThen:\n```python\ndef f(): re\n```", "import re\n\ndef f(): re"),
        ('````python\nx = """\n```\n"""\n````', 'x = """\n```\n"""'),
        ("```cpp\nint main() { return 0; }\n```", "int main() { return 0; }"),
    ],
)
def test_code_keeps_its_indentation_and_its_parts(reply, code):
    assert code_block(reply) == code


@pytest.mark.parametrize(
    "reply", ["", "I can't do that.", "Sorry (really), no.", "```python\n```", "```python\ndef f(x):\n    return ("]
)
def test_a_reply_with_no_code_gives_nothing(reply):
    assert code_block(reply) is None
