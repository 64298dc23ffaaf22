"""JSON Lines: one object a line."""

from collections.abc import Iterator

from owed_loaders.formats import json_values
from owed_loaders.formats.text import Text
from owed_loaders.rows import Located


def read(text: Text) -> Iterator[Located]:
    name, parse = text.name, json_values.parse
    for number, line in enumerate(text.lines(), 1):
        try:
            row = parse(line)
        except (ValueError, RecursionError) as error:
            if not line.replace("\ufeff", "").strip():
                continue
            raise json_values.explain(error, f"{name}:{number}") from None
        if not isinstance(row, dict):
            raise json_values.no_object(row, f"{name}:{number}")
        yield Located(row, name, number)
