"""OpenAI's chat and completions protocol, as engines and providers really speak it.

`OpenAIFormat` (`format.py`) writes the requests, and hands each response to one of four readers. `completion.py` reads
a generated reply, `stream.py` puts a streamed one together first, `likelihoods.py` reads log-probabilities, and
`errors.py` says whose fault an error is. `model_list.py` has the shape of a server's list of models.

The engines' dialects in `client/tokens/` and `client/likelihood/` extend this protocol, so they use its parts too.
"""

from owed_runner.models.client.openai.format import CONTINUE_LAST_MESSAGE, OpenAIFormat

__all__ = ["CONTINUE_LAST_MESSAGE", "OpenAIFormat"]
