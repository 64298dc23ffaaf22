"""Log-likelihoods for `transformers serve`, which has none of its own.

This package runs in the engine's environment, which may not have owed. So it imports nothing of owed's, and is copied
into the folder that the engine starts in. That is why it has its own `Span`.

`main.py` starts transformers' own server, with all of its flags, and adds the routes of `routes.py`. Those hand batches
of spans to the model's process. There `prefix_tree.py` merges their shared prefixes, and `scoring.py` runs the model
over the result.
"""
