"""The plain forward pass that log-likelihoods are held against, written with none of owed's code."""

import re

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Reference:
    def __init__(self, name=SMOL):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")

    def pair(self, context, continuation, window):
        before = self.tokenizer.encode(context.rstrip())
        own = self.tokenizer.encode(context + continuation)[len(before) :]
        logprob, greedy = plain_pass(self.model, (before + own)[-window - 1 :], len(own))
        cut = max(0, len(before + own) - window - 1)
        return {"logprob": logprob, "tokens": len(own), "greedy": greedy} | ({"tokens_cut": cut} if cut else {})

    def rolling(self, text, window):
        tokens = [self.tokenizer.bos_token_id, *self.tokenizer.encode(text)]
        logprob, done = 0, 1
        while done < len(tokens):
            new = min(window, len(tokens) - done)
            done += new
            logprob += plain_pass(self.model, tokens[:done][-window - 1 :], new)[0]
        sizes = {"words": len(re.split(r"\s+", text)), "bytes": len(text.encode())}
        return {"logprob": logprob, "tokens": len(tokens) - 1, **sizes}


def plain_pass(model, tokens, scored):
    """The log-probability of the last tokens, and whether each was the likeliest."""
    import torch

    with torch.no_grad():
        logprobs = model(torch.tensor([tokens[:-1]])).logits[0, -scored:].double().log_softmax(-1)
    own = tokens[-scored:]
    return logprobs[range(scored), own].sum().item(), logprobs.argmax(-1).tolist() == own
