"""What each command does, from its arguments to its result. `owed/api/` calls these, and `owed/cli/` prints.

`run.py` has `plan` and `run`, which go through `lifecycle/`. The other commands here never buy anything. Most start in
`reading.py`, which looks the whole sweep up in the checkpoint, and then hand the cells to `results/` or `gate/`.
Each file is named after its command. `eval`, `validate`, `tune` and `submit` are larger, and have packages of their
own: `quick_eval/`, `validation/`, `tuning/` and `jobs/`.
"""
