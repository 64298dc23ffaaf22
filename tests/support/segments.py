from owed_runner.checkpoint import narrow, segments


def table_of(records, attempt, sequence):
    return segments.table_of(narrow.of_records(records, attempt, sequence), [record.payload for record in records])
