"""Reads a list that a table holds as the text of one cell.

Three forms are usual: JSON's `["a", "b"]`, Python's `['a', 'b']`, which pandas writes, and NumPy's `['a' 'b']`, which
`datasets` writes. Python itself would read the third as `['ab']`, so the last two are first rewritten as JSON.
"""

import ast
import json
import re

import msgspec

from owed_loaders import lenient_json
from owed_loaders.errors import InputError
from owed_loaders.rows import Json, is_too_deep, too_deep

_TOKEN = r"""\s*+(?:
    (?P<text>'(?:[^'\\\n]|\\[\\'nrtxuU])*+'|"(?:[^"\\\n]|\\[\\"nrtxuU])*+")
  | (?P<number>-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?)(?=[\s,:\])}])
  | (?P<word>True|False|None|nan)\b
  | (?P<mark>[\[\]{},:])
  | (?P<wrapper>(?:array|list|np\.\w++)\(|\))
)"""
"""Text has only the escapes that Python writes. A wrapper, as in `np.int64(1)`, adds nothing to its value."""
_DTYPE = r",\s*+dtype=[\w'<]++(?=\))"
_WORDS = {"True": "true", "False": "false", "None": "null", "nan": "null"}


def list_in(text: str, place: str = "a list") -> list[Json] | None:
    """The list that the text spells, or None if it spells none. One that is nested too deeply is an error."""
    if not (text := text.strip()).startswith("["):
        return None
    try:
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:
            value = lenient_json.decode(_as_json(text))
    except (ValueError, SyntaxError):
        return None
    except RecursionError:
        raise too_deep(place) from None
    if is_too_deep(value):
        raise too_deep(place)
    return list(value)


def plain_items(items: list[Json]) -> list[str]:
    """The items of a list of texts and numbers, as text and without its nulls. Any other list gives none."""
    given = [each for each in items if each is not None]
    return list(map(str, given)) if all(type(each) in (str, int, float) for each in given) else []


def parse_list(cell: object) -> list[Json]:
    """The template filter of this name. A list stays as it is, so that one template suits every format."""
    if isinstance(cell, list):
        return cell
    if (found := list_in(text := str(cell))) is None:
        raise InputError(f"parse_list needs a list like [\"a\", \"b\"], ['a', 'b'] or ['a' 'b'], and got {text!r:.80}.")
    return found


def _as_json(text: str) -> str:
    """Rewrite Python's or NumPy's notation as JSON. Raises ValueError or SyntaxError at anything else."""
    token, dtype = re.compile(_TOKEN, re.VERBOSE), re.compile(_DTYPE)
    parts, position, is_spaced = ["["], 1, False
    while position < len(text):
        if not (found := dtype.match(text, position) or token.match(text, position)):
            raise ValueError("not a literal")
        position = found.end()
        is_spaced = is_spaced or found[0][0].isspace()
        if found.lastgroup in (None, "wrapper"):
            continue
        part = _token_as_json(found)
        if is_spaced and parts[-1] not in ("[", "{", ",", ":") and part not in ("]", "}", ",", ":"):
            parts.append(",")
        parts.append(part)
        is_spaced = False
    return "".join(parts)


def _token_as_json(token: re.Match[str]) -> str:
    if token["text"] and "\\" not in token["text"]:
        return json.dumps(token["text"][1:-1])
    if literal := token["text"] or token["number"]:
        return json.dumps(ast.literal_eval(literal))
    return _WORDS[token["word"]] if token["word"] else token["mark"]
