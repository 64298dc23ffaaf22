"""OpenAI's format, for tests that feed it a server's response."""

from owed_runner.models.client.openai import OpenAIFormat
from owed_runner.models.request import Request
from owed_runner.models.serving import Serving

OPENAI = OpenAIFormat(Serving("m", 1, 0, 0))


def parse_reply(body):
    return OPENAI.decode(Request(()), body)


def classify(status, text):
    return OPENAI.classify(status, text.encode(), {})
