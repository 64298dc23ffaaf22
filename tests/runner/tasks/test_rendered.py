"""Which of a rendered task's fields are in an answer's key. A new field fails here until it is put in one list."""

import msgspec
import pytest

from owed_runner.models.request import Message
from owed_runner.tasks.rendered import LmEvalDocument, Rendered

TASK = Rendered((Message("user", "Q"),), "A")
OTHER_MESSAGES = (Message("user", "R"),)
SHAPE_THE_ANSWER = {
    "messages": OTHER_MESSAGES,
    "continuations": (" yes", " no"),
    "files": {"notes.txt": "digest"},
    "for_setup": {"seed": 1},
    "contexts": (TASK.messages, OTHER_MESSAGES),
    "tools": "[]",
    "later_turns": ("Why?",),
}
NEVER_SENT = {
    "target": "B",
    "other_targets": ("B",),
    "hidden": {"test.py": "digest"},
    "gold": "B",
    "error": "it has no question",
    "lm_eval": LmEvalDocument("subtask", (1,), ()),
    "options": ("Lima", "Quito"),
}


@pytest.mark.parametrize("field", Rendered.__struct_fields__)
def test_just_the_fields_that_shape_an_answer_are_in_its_key(field):
    changed = msgspec.structs.replace(TASK, **{field: (SHAPE_THE_ANSWER | NEVER_SENT)[field]})

    assert (changed.request_digest() != TASK.request_digest()) == (field in SHAPE_THE_ANSWER)
