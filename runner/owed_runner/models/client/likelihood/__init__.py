"""Log-likelihoods from engines that take token ids, which lets them compute a shared prefix only once.

`TokenScorer` (`scorer.py`) answers one request. It has the engine tokenise the texts, and `spans.py` turns the tokens
into the spans to score, by lm-eval's rules. A `LikelihoodApi` (`api.py`) then scores them through one engine's own
routes: `vllm.py`, `sglang.py` or `transformers.py`. Any other server gets `openai/likelihoods.py`'s request instead.
"""
