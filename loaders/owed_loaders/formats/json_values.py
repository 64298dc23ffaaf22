"""Parsing one JSON value, with the checks that every format of tasks shares."""

import json
import math
import re

from owed_loaders import lenient_json
from owed_loaders.errors import InputError
from owed_loaders.rows import MAX_DEPTH, Json, Row, is_too_deep, too_deep

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_KINDS = {list: "a list", str: "text", type(None): "null", bool: "true or false"}


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Json]]) -> Row:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise _RepeatedKey(next(key for key, _ in pairs if found.pop(key, found) is found))
    return found


def _number(text: str) -> Json:
    number = float(text)
    return number if math.isfinite(number) else lenient_json.mended(number)


# The standard library's parser is the one that shows repeated keys, and where a value ends.
_scan = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_number).raw_decode


def parse_at(text: str, start: int) -> tuple[Json, int]:
    """The value at `start`, and its end. Raises ValueError or RecursionError, for `explain`."""
    value, end = _scan(text, start)
    if end - start > 2 * MAX_DEPTH:
        openings = text.count("[", start, end) + text.count("{", start, end)
        if openings > MAX_DEPTH and is_too_deep(value):
            raise RecursionError
    if _SURROGATE.search(text, start, end):
        value = lenient_json.mended(value)
    return value, end


def parse(text: str) -> Json:
    """The value that is the whole of `text`, but for blanks."""
    # A byte-order mark starts a line where files were joined.
    start = 0 if text[:1] == "{" else len(text) - len(text.lstrip().lstrip("\ufeff"))
    value, end = parse_at(text, start)
    if end < len(text) and not text[end:].isspace():
        raise json.JSONDecodeError("More follows the end of the value", text, end)
    return value


def explain(error: ValueError | RecursionError, place: str, column: int | None = None) -> InputError:
    if isinstance(error, RecursionError):
        return too_deep(place)
    if isinstance(error, _RepeatedKey):
        key = json.dumps(error.args[0][:80], ensure_ascii=False)
        return InputError(f"{place}: an object has the key {key} twice. Remove or rename one.")
    if isinstance(error, json.JSONDecodeError):
        why = error.msg.removesuffix(" at").removesuffix(" starting")
        return InputError(f"{place}: broken JSON at column {column or error.pos + 1}: {why}. Mend or remove it.")
    return InputError(f"{place}: a number has too many digits. Put it in quotes.")


def no_object(value: Json, place: str) -> InputError:
    kind = _KINDS.get(type(value), "a number")
    return InputError(f'{place}: a task must be a JSON object, and this is {kind}. Write it as {{"column": value}}.')
