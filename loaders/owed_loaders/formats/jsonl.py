"""JSON Lines: one object a line."""

import codecs
import json
from collections.abc import Iterable, Iterator

from owed_loaders import lenient_json
from owed_loaders.errors import InputError
from owed_loaders.rows import Located


def read(lines: Iterable[bytes], file: str) -> Iterator[Located]:
    for number, line in enumerate(lines, 1):
        if number == 1:
            line = line.removeprefix(codecs.BOM_UTF8)
        if not line.strip():
            continue
        try:
            row = lenient_json.decode(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{file}:{number}: broken JSON at column {error.pos + 1}: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}:{number}: this line can't be read as UTF-8 JSON: {error}.") from None
        if not isinstance(row, dict):
            raise InputError(f"{file}:{number}: a task must be a JSON object, and this line is not one.")
        yield Located(row, file, number)
