"""The CPU time that a long reply takes with its reasoning in the text, as a multiple of the same in a field.

    reasoning.py

It times what a replica and the driver do with each reply: reading the response, and making its record.
"""

import json
import time

from owed_runner.models.client.openai import OpenAIFormat
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.request import Message, Request
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status

SIZE, REPLIES, ROUNDS = 65_000, 100, 30
STEP = """Wait, let me check that again. We need x < 12, and the interval is [3, 12), so the count is 12 - 3 = 9.
Hmm, but the problem says "at least", which means that the last case counts too. Then \\(f(n) = n^2 + 1\\) gives 82.
So adding both parts, and taking away the cases that were counted twice, I get the same total as before.

"""
THOUGHT, ANSWER = (STEP * (SIZE // len(STEP) + 1))[:SIZE], "The answer is \\boxed{82}."
FINAL_CHANNEL = "<|end|><|start|>assistant<|channel|>final<|message|>"
FIELD = "a field"
MESSAGES = {
    FIELD: {"reasoning_content": THOUGHT, "content": ANSWER},
    "<think>": {"content": f"<think>{THOUGHT}</think>{ANSWER}"},
    "<think>, opened by the template": {"content": f"{THOUGHT}</think>{ANSWER}"},
    "[THINK]": {"content": f"[THINK]{THOUGHT}[/THINK]{ANSWER}"},
    "channels": {"content": f"<|channel|>analysis<|message|>{THOUGHT}{FINAL_CHANNEL}{ANSWER}"},
    "channels without special tokens": {"content": f"analysis{THOUGHT}assistantfinal{ANSWER}"},
}


def seconds_a_reply(message: dict[str, str]) -> float:
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    wire, request = OpenAIFormat(Serving("m", 1, 0, 0)), Request((Message("user", "?"),))
    assert wire.decode(request, body).text == ANSWER
    began = time.process_time()
    for _ in range(REPLIES):
        Outcome(b"", Status.OK, Payload(wire.decode(request, body))).record("answer")
    return (time.process_time() - began) / REPLIES


def main() -> None:
    rounds = [{name: seconds_a_reply(message) for name, message in MESSAGES.items()} for _ in range(ROUNDS)]
    best = {name: min(each[name] for each in rounds) for name in MESSAGES}
    print("| reasoning in | microseconds | ratio |\n| --- | --- | --- |")
    for name, seconds in best.items():
        print(f"| {name} | {seconds * 1e6:.0f} | {seconds / best[FIELD]:.2f} |")


if __name__ == "__main__":
    main()
