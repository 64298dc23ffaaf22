"""Stores a document, or a metric's value for one, as JSON that gives the same Python value back.

A task's code may put anything in either. What JSON has no form for becomes `{"$": KIND, "value": …}`. Only the worker,
which runs the task's code anyway, decodes that.
"""

import base64
import math
import pickle
from typing import Any

import numpy as np

_MARK = "$"


def encode(value: Any) -> Any:
    if isinstance(value, np.bool_ | np.number | np.str_):
        value = value.item()
    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)) or _is_text(value):
        return value
    if kind is list:
        return [encode(each) for each in value]
    if kind is tuple:
        return {_MARK: "tuple", "value": [encode(each) for each in value]}
    if kind is dict and _MARK not in value and all(map(_is_text, value)):
        return {key: encode(each) for key, each in value.items()}
    if kind is float:
        return {_MARK: "float", "value": repr(value)}
    return {_MARK: "pickle", "value": base64.b64encode(pickle.dumps(value, 4)).decode()}


def decode(value: Any) -> Any:
    match value:
        case {"$": "tuple", "value": items}:
            return tuple(map(decode, items))
        case {"$": "float", "value": text}:
            return float(text)
        case {"$": "pickle", "value": text}:
            return pickle.loads(base64.b64decode(text))
        case dict():
            return {key: decode(each) for key, each in value.items()}
        case list():
            return [decode(each) for each in value]
    return value


def as_number(encoded: Any) -> float | None:
    """An encoded value as a finite number, if it is one."""
    return float(encoded) if isinstance(encoded, int | float) else None


def _is_text(value: Any) -> bool:
    """Half of a surrogate pair can't be written as UTF-8."""
    return type(value) is str and (value.isascii() or value.encode(errors="replace").decode() == value)
