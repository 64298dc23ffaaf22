"""The subprocess in which lm-eval and a task's code run. Nothing else imports lm-eval.

`building.py` has lm-eval build a snapshot. It finds and loads the tasks through `index.py`, reads their data through
`data.py`, turns their requests into owed's in `requests.py`, notes all that was read in `watching.py`, and tries
their grading in `trial.py`. `scoring.py` loads the same tasks again without their data, helped by `module_state.py`, to
grade documents and to aggregate their values.
"""

import functools
import pkgutil
from collections.abc import Sequence
from typing import Any

import lm_eval.tasks  # A broken install is then reported as one, before any task is blamed.
import lm_eval.utils

# lm-eval compiles a template again for each document and each example, which is most of the time that a build takes.
lm_eval.utils.env.from_string = functools.lru_cache(maxsize=1024)(lm_eval.utils.env.from_string)


def call(request: tuple[str, Sequence[object]]) -> Any:
    """Run the function that `process.py` names."""
    function, arguments = request
    return pkgutil.resolve_name(f"{__name__}.{function}")(*arguments)
