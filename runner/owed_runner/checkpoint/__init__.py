"""Reads and writes a run's folder in the store. docs/storage.md describes the format.

run.py opens a run, and is the place to start. Every call, answer and grade is a record. writer.py commits records as
immutable Parquet files (segments.py, with the Arrow conversions of columns.py), and compaction.py merges the small
ones. For reading, segment_cache.py loads one store's segments, and checkpoint.py joins them into an index that says
which record counts for each key. Plans and summaries need only that index. Payloads are fetched on demand.

The tokens of replies that are not whole yet are not records. The writer commits them through partial_writer.py, and
partial_replies.py reads them. Each commit also notes what its attempt has used so far (committed_usage.py).

The other files each own one more thing in the folder: attempts.py the entries of attempts (attempt_entry.py),
attempt_parts.py what large entries share, task_lists.py the digests of the tasks that they saw, discards.py the answers
that were set aside, bundle.py the copy of the sweep (blobs.py stores its files, and chunking.py cuts the large ones),
lease.py the lock that keeps out a second driver, and job_file.py the last submitted job. guarded_store.py refuses the
writes of a driver that has lost the lease, and retry.py repeats a request while the store is briefly down.

token_limits.py lists the limits whose replies other limits may use. audit.py finds the records that an earlier release
misjudged, and amendments.py lays its findings over them when they are read.
"""
