"""Models: their identities, how they are launched, and how they are called.

`loading.py` turns the sweep's sections into `Model`s. A `Model` (`model.py`) has an identity, which is in its keys and
covers its weights and the files of its command. It also gives a `Serving`, which is all that a replica needs to launch
or reach it. `engines/` knows each engine's command line and sampling keys, and `download.py` fetches the files
that it will read.

A call is a request (`request.py`) with a key. `client/` buys it, and gives an `Outcome` (`outcome.py`) that holds
either a `Reply` (`reply.py`) or a failure, whose kinds are in `failures.py`. None of these types knows a protocol.

A model's identity is worked out by `weights.py`, `command_files.py` and, for a glob of checkpoints, `family.py`. Its
`Serving` is in `serving.py`. A reply is read with `finish_reasons.py` (whether it ended properly), `reasoning/` (which
part is the answer) and `context_length.py`. `reply_tokens.py` stores its tokens, so that `continuation.py` can cut or
continue it.
"""
