"""Stands in for `vllm` or `sglang`: it takes their command line, notes what it is given, and replies in their shapes.

The journal's path is in STAND_IN_JOURNAL, and `support` must be importable.
"""

import argparse
import json
import os
import sys
import threading

from support.endpoint import Endpoint, add_up, prompt_of, said

TOO_LONG = "This model's maximum context length is 64 tokens. However, your prompt contains 99 input tokens."


def note(**event):
    with open(os.environ["STAND_IN_JOURNAL"], "a") as journal:
        journal.write(json.dumps(event) + "\n")


def main(engine, *arguments):
    parser = argparse.ArgumentParser()
    for flag in ("--host", "--port", "--served-model-name"):
        parser.add_argument(flag, required=True)
    given, _ = parser.parse_known_args(arguments)

    def answer(request):
        note(event="request", request=request)
        if request["model"] != given.served_model_name:
            return 404, {"error": {"message": "The model does not exist."}}
        if "3+4" in prompt_of(request) and "13+" not in prompt_of(request):
            error = {"message": TOO_LONG, "type": "BadRequestError", "code": 400}
            return 400, {"error": error} if engine == "vllm" else {"object": "error", **error}
        field = "reasoning" if engine == "vllm" else "reasoning_content"
        if "5+6" in prompt_of(request):
            return said({"content": None if engine == "vllm" else "", field: "It may be 11"}, finish_reason="length")
        return said({"content": add_up(request)[1]["choices"][0]["message"]["content"], field: "Not 1000."})

    seen = {name: os.environ.get(name) for name in ("PATH", "DO_NOT_TRACK", "CUDA_VISIBLE_DEVICES")}
    note(event="start", arguments=arguments, environment=seen)
    with Endpoint(int(given.port)) as endpoint:
        endpoint.answer = answer
        threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
