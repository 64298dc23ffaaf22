"""What quotes mean in a file of tabs: spreadsheets wrap cells in them, and most scripts don't."""

import re
from itertools import islice

from owed_loaders.errors import InputError
from owed_loaders.formats.text import Text

_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def are_text(text: Text, header_line: int) -> bool:
    """True if each line is a whole row, and some cell starts with a quote that can't be wrapping it."""
    tabs = bare = opened = None
    for number, line in enumerate(islice(text.lines(), header_line - 1, None), header_line):
        if line.isspace():
            continue
        tabs = line.count("\t") if tabs is None else tabs
        if line.count("\t") != tabs:
            return False
        if '"' in line:
            for cell in line.rstrip("\r\n").split("\t"):
                if cell.startswith('"') and not _QUOTED.fullmatch(cell):
                    if cell.count('"') % 2:
                        opened = opened or number
                    else:
                        bare = bare or number
    if opened and tabs:
        raise InputError(
            f"{text.name}:{opened}: a cell has an unclosed quote on this line. Close it, or set `format`: "
            '"plain-tsv" if quotes are just text, or "csv" if they wrap cells.'
        )
    if bare and not opened:
        text.findings.note(f"{text.name}:{bare} has quotes that wrap no cell, so all its quotes were read as text.")
    return bool(bare and not opened)
