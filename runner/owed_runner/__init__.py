"""Everything between a sweep and its report, apart from the cluster that it runs on.

`sweep` reads the file, `tasks` renders its rows, and `planning` looks their keys up in the `checkpoint` to find what is
owed. `lifecycle` takes the lease, and `running` has `solvers` buy answers from `models` and `grading` grade them.
`results` counts the scores. `commands` ties those steps together for each command. docs/architecture.md lists all the
packages, and follows one task through them.

Nothing here imports Ray. Work goes through the `Executor` protocol, which `owed_cluster` implements.
"""
