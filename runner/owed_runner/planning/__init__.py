"""The planner: what is wanted, what is stored, and so what is owed. It writes nothing and calls no model.

`cells.py` resolves a sweep into cells, each a solver on a benchmark (`benchmarks.py`), and `options.py` selects among
them. `plan.py` holds the whole idea: it looks each cell's keys up in the checkpoint, and the keys with no final record
are the `Work`.

`answers.py` finds each trial's record. Where a run has had other token limits, which `limit_variants.py` finds,
`draws.py` selects the stored reply to keep, cut or continue. `continuing.py` adds the partial replies, and lets cells
that differ only in their limit wait for the cell with the highest.

`past.py` adds what only the run's history knows, such as a deleted checkpoint. `stopping/` narrows a cell to the tasks
that its `stop_when` needs, from the scores in `trial_scores.py`. `scores.py`, `suites.py` and `infra_args.py` check
the keys that shape no answer.

The rest puts that work into words, and changes none of it. `describe.py` builds the `Plan` (`document.py`) that a user
reads. For that, `changes.py` compares each cell with its last attempt, which `renames.py` may find under another name.
`explain.py` gives the reasons, `refuse.py` decides whether a change must be confirmed, and `cost.py` estimates the
bill. `reuse_names.py` tries the other names under which `reuse_from` has a hosted model.
"""
