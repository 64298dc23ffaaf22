"""Makes a benchmark's tasks from the documents of its snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from owed_loaders.rows import Json
from owed_runner.checkpoint.task_lists import NO_ID, TaskList
from owed_runner.lm_eval.loading import load_snapshot
from owed_runner.lm_eval.snapshot import Document, read_document
from owed_runner.models.request import AnyRequest, LikelihoodRequest, Request
from owed_runner.records import digests, keys
from owed_runner.records.keys import Keys, Positions
from owed_runner.sweep.lm_eval_keys import DEFAULT_SEEDS
from owed_runner.sweep.section import within
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.rendered import LmEvalDocument, Rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Groups, Tasks

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Settings(NamedTuple):
    """What some of the documents have in common, and their keys cover besides their prompts."""

    sampling: dict[str, Json] | None
    """The task's own, or None if nothing is generated."""
    is_one_call: bool
    tasks: Positions


@dataclass
class LmEvalSource(TaskSource):
    """The source of a benchmark with `lm_eval`. It has no templates, hooks or files of owed's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        with within(f"{self.place}.lm_eval"):
            self.snapshot = load_snapshot(self.section, self.sweep)
        self.settings: list[Settings] = []
        self.asks_for_likelihoods = False
        self.table = self._tasks()

    @property
    def identity(self) -> dict[str, Json]:
        """The options that reword every request. What the task itself says counts as its data."""
        options = self.snapshot.header.options
        chosen: dict[str, Json] = {
            "num_fewshot": options.num_fewshot,
            "apply_chat_template": options.apply_chat_template,
            "fewshot_as_multiturn": options.fewshot_as_multiturn,
            "system_instruction": options.system_instruction,
            "seed": None if options.seed == DEFAULT_SEEDS else list(options.seed),
        }
        return {key: value for key, value in chosen.items() if value is not None and value is not False}

    @cached_property
    def encoded_header(self) -> bytes:
        """What the worker needs to load the tasks."""
        return msgspec.json.encode(self.snapshot.header)

    def document(self, task: int) -> Document:
        return read_document(self.snapshot.documents[task])

    def samples(self, document: Document) -> tuple[int, ...]:
        """How many replies each of its requests gets: the task's `repeats` if they can differ, and else one."""
        repeats = self.snapshot.header.subtasks[document.subtask].repeats
        return tuple(repeats if repeats > 1 and self._is_sampled(each) else 1 for each in document.requests)

    def _is_sampled(self, request: AnyRequest) -> bool:
        return isinstance(request, Request) and {**request.sampling, **self.section.sampling}["temperature"] != 0

    def _tasks(self) -> Tasks:
        header, rows, rendered, hashes = self.snapshot.header, Lines(), Lines(), bytearray()
        names = [each.name for each in header.subtasks]
        subtasks, ids, by_settings = list[int](), list[Json](), dict[bytes, list[int]]()
        ungradable: dict[int, str] = {}
        for task, document in enumerate(map(self.document, range(len(self.snapshot.documents)))):
            name, samples, first = names[document.subtask], self.samples(document), document.requests[0]
            generated = [each for each in document.requests if isinstance(each, Request)]
            sampling = dict(generated[0].sampling) if generated else None
            by_settings.setdefault(_encode_sorted([sampling, samples == (1,)]), []).append(task)
            self.asks_for_likelihoods |= len(generated) < len(document.requests)
            stops = tuple((sampling or {}).get("stop", ()))
            options = first if isinstance(first, LikelihoodRequest) else LikelihoodRequest((), ())
            rows.append(document.row)
            rendered.append(
                Rendered(
                    first.conversation,
                    document.target,
                    continuations=options.continuations,
                    contexts=options.contexts,
                    lm_eval=LmEvalDocument(name, samples, stops),
                )
            )
            hashes += digests.of_bytes(bytes(document.row)) + digests.text_digest(document.target)
            hashes += _request_digest(document.requests, samples) + digests.digest([name, stops])
            if header.ungradable and header.ungradable[:2] == (document.subtask, document.number):
                ungradable[task] = header.ungradable[2]
            subtasks.append(document.subtask)
            ids.append(f"{name}/{document.number}" if len(names) > 1 else document.number)
        self.settings = [Settings._make([*msgspec.json.decode(key), np.array(own)]) for key, own in by_settings.items()]
        row, target, prompt, how_graded = map(np.ascontiguousarray, keys.column(hashes).reshape(-1, 4).T)
        of_subtask = keys.column(map(digests.text_digest, names))[subtasks]
        # A question that one subtask has twice is asked twice, as in any benchmark. Two subtasks share its answer.
        self.occurrences = keys.occurrences(keys.hash_each(b"", prompt, of_subtask), order_by=row)
        task_keys = keys.hash_each(b"", prompt, self.occurrences.astype("<u8").view("V8"))
        return Tasks(
            rows,
            rendered,
            TaskList(task_keys, _no_ids(len(ids)), keys.numbered(row, order_by=of_subtask), prompt, target),
            keys.hash_each(b"", row, target, how_graded),
            id_column=None,
            groups=Groups(names, np.array(subtasks)) if len(names) > 1 else None,
            commit=header.commit,
            notices=[f"{self.place}: {notice}" for notice in header.notices],
            may_share_answers=len(names) > 1,
            places_in_group=keys.occurrences(of_subtask),
            ids=ids,
            ungradable=ungradable,
        )


def _request_digest(requests: Sequence[AnyRequest], samples: Sequence[int]) -> bytes:
    """The first generation's sampling is left out, since the solver's identity holds it."""
    first = next((each for each in requests if isinstance(each, Request)), None)
    bare = [
        msgspec.structs.replace(each, sampling={})
        if first and isinstance(each, Request) and each.sampling == first.sampling
        else each
        for each in requests
    ]
    return digests.of_bytes(_encode_sorted([bare, samples]))


def _no_ids(count: int) -> Keys:
    """A document's number is only its position, so a plan recognises it by its content."""
    return keys.column(NO_ID * count)
