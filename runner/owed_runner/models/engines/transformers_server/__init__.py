"""What `transformers serve` lacks: batched generation, token ids and log-likelihoods.

This package runs in the engine's environment, which may not have owed. So it imports nothing of owed's, and is copied
into the folder that the engine starts in. That is why it has its own `Span`.

`main.py` starts transformers' own server, with all of its flags. That server has two processes:

- The one that speaks HTTP gets more routes. `completions.py` generates in vLLM's dialect, with `prompts.py` for the
  prompt's tokens and `reply_text.py` for the reply's text. `routes.py` takes the spans whose likelihoods are wanted.
- In the model's, `runner.py` hands replies to `batching.py`, whose steps are the passes of `packing.py`. For
  likelihoods, `prefix_tree.py` merges the spans' shared prefixes, and `scoring.py` runs the model over the result.
"""

BATCH_SIZE = "OWED_TRANSFORMERS_BATCH_SIZE"
"""The environment variable that says how many replies may be generated at once."""
