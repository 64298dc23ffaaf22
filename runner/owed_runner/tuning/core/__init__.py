"""The decisions of a tuning, as pure code: it reads no file and calls no model.

`examples.py` splits a benchmark into dev, validation and test. In each round, `loop.py` asks a proposer model for a
strategy and for candidates, with the prompts in `prompts.py`, and `replies.py` parses what comes back. The loop scores
the candidates on dev, and now and then the best of them on validation, which is called a look. The candidate that leads
on validation is the champion. `history.py` records all this. The loop learns everything through the `Evaluator` of
`evaluator.py`, so it can be replayed from stored results.
"""
