from owed_runner.checkpoint import segments


def table_of(records, attempt, sequence):
    return segments.table_of(
        segments.narrow_of_records(records, attempt, sequence), [record.payload for record in records]
    )
