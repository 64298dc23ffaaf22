"""Reads back what W&B's client has written in offline mode."""

import json
import struct

_BLOCK, _HEADER = 32768, 7
_WHOLE, _LAST = 1, 4


def records_in(path):
    """A .wandb file is a log in LevelDB's format, after a header of its own."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = path.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(data):
        if (left := _BLOCK - at % _BLOCK) < _HEADER:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + _HEADER : at + _HEADER + length], at + _HEADER + length
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(record)
            record = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(folder):
    """Each run's name, project, rows, x-axes and summary, by id, from all its folders in order."""
    runs = {}
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        records = list(records_in(path))
        about = next(record.run for record in records if record.HasField("run"))
        blank = {"name": about.display_name, "project": about.project, "rows": [], "axes": {}, "summary": {}}
        run = runs.setdefault(about.run_id, blank)
        for record in records:
            if record.HasField("history"):
                run["rows"].append(values_of(record.history.item))
            run["axes"] |= {record.metric.name: record.metric.step_metric} if record.metric.step_metric else {}
            run["summary"] |= values_of(record.summary.update)
    return runs
