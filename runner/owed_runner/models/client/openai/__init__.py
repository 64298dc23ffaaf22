"""OpenAI's chat and completions protocol, as engines and providers really speak it.

`OpenAIFormat` (`format.py`) writes the requests, and hands each response to one of four readers. `completion.py` reads
a generated reply, `stream.py` puts a streamed one together first, `likelihoods.py` reads log-probabilities, and
`errors.py` says whose fault an error is.
"""

from owed_runner.models.client.openai.format import OpenAIFormat

__all__ = ["OpenAIFormat"]
