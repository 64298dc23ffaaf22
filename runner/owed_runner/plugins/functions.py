"""Turns a function that is given as an object, as from a notebook, into a Python file like any other plug-in's.

The file unpickles the function with the values that it reads. What runs is that file, and its hash is the function's
identity, so no change to the function can leave its results counting.
"""

import base64
import dis
import functools
import hashlib
import keyword
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from owed_loaders.errors import InputError, short_reason
from owed_runner.plugins.files import File
from owed_runner.plugins.pickling import CannotPickle, FunctionPickler

_LONGEST_NAME = 255
"""No longer string can be the name of a column, a file or a variable that matters here."""
_READ_THE_ENVIRONMENT = ("environ", "getenv", "expandvars")
_TEMPLATE = '''\
"""`{name}` was given to owed as an object. This is a pickle of it, with the values that it reads."""

import base64 as _base64
import pickle as _pickle
import sys as _sys

if _sys.version_info[:2] != {version}:
    raise RuntimeError("it was saved by Python {version[0]}.{version[1]}, and runs on no other")


def _uses():
    """Never called. owed reads from here which modules, files and columns the function may need."""
{uses}


try:
    {name}, _ = _pickle.loads(_base64.b64decode({pickled})), _uses
except Exception as _error:
    raise RuntimeError(f"it reads a value that can't be copied ({{_error}}). Create that inside the function")
'''


class FunctionFile(NamedTuple):
    """A generated file, and the name that the function has in it."""

    file: File
    function: str

    @property
    def reference(self) -> str:
        return f"{self.file.path}:{self.function}"


def as_file(function: Callable[..., object], secrets: Mapping[str, str]) -> FunctionFile:
    """The function as a file. Raises InputError if it reads a value that can't be copied, or one of the `secrets`."""
    name, pickler = _name_of(function), FunctionPickler(secrets)
    try:
        pickled = pickler.dumps(function)
    except Exception as error:  # Pickling runs the code of each value's class.
        raise _refusal(getattr(function, "__name__", name), pickler.failed_in, error) from None
    strings = sorted(each for each in pickler.strings if len(each) <= _LONGEST_NAME and "\0" not in each)
    uses = sorted({line for code in pickler.code for line in _imports_in(code)})
    if any(name in pickler.texts for name in _READ_THE_ENVIRONMENT):
        uses.append(f"# The environment variables that it names: {_digest_of_variables(pickler.texts, secrets)}")
    text = _TEMPLATE.format(
        name=name,
        version=tuple(sys.version_info[:2]),
        uses="\n".join(f"    {line}" for line in [*uses, f"return {strings!a}"]),
        pickled=repr(base64.b64encode(pickled)),
    )
    data = text.encode()
    return FunctionFile(File(f"{name}-{hashlib.sha256(data).hexdigest()[:12]}.py", data), name)


def _name_of(function: object) -> str:
    """The name that its grades or figures go by, unless the sweep gives one."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() and not keyword.iskeyword(name) else "anonymous"


def _refusal(name: str, variables: list[str], error: Exception) -> InputError:
    reason = str(error) if isinstance(error, CannotPickle) else short_reason(error)
    path = ", which reads ".join(f'"{each}"' for each in reversed(variables) if each != name)
    subject = f"{name} reads {path}, which" if path else name
    return InputError(
        f"{subject} can't be hashed ({reason}), so a change to it would go unseen. "
        'Create that value inside the function, or put the function in a file and give "file.py:function".'
    )


def _imports_in(code: types.CodeType) -> Iterator[str]:
    """The import statements inside a function. They run in the plug-in's process, which needs any local files."""
    module = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" and (module := instruction.argval):
            yield f"import {module}"
        elif instruction.opname == "IMPORT_FROM" and module:
            yield f"from {module} import {instruction.argval}"


def _digest_of_variables(texts: Iterable[str], secrets: Mapping[str, str]) -> str:
    """A notebook can set an environment variable. API keys are left out, since a new one changes no result.

    A variable counts if a text names it, or its start, as in f"LIMIT_{kind}".
    """
    words = {word for text in texts if len(text) <= _LONGEST_NAME for word in re.findall(r"[A-Za-z]\w*", text)}
    starts = tuple(word for word in words if word.endswith("_") and word.isupper())
    named = sorted(name for name in os.environ.keys() - secrets.values() if name in words or name.startswith(starts))
    return hashlib.sha256(ascii([(name, os.environ[name]) for name in named]).encode()).hexdigest()[:32]
