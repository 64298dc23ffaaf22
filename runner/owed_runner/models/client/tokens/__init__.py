"""Generating with token ids, on the engines that take and give them, so that no token is bought twice.

A `Generation` (`generation.py`) is one call's reply across its tries. Its first request asks for ids, and any later one
sends the prompt's ids followed by the reply's ids so far. `ArrivedTokens` (`arrived.py`) holds the reply's ids, and
hands them out to be checkpointed. `TokenServer` (`server.py`) checks that a server can do all this, and turns ids into
a reply's text with `vocabulary.py` and `special_tokens.py`.

`TokenApi` (`api.py`) has each engine's routes and fields, and `TokenFormat` (`format.py`) reads the ids in a response.
llama.cpp has its own of both, in `llama_cpp.py`. `prompts.py` cuts a prompt to fit the context, and checks that an
assistant's last message is really continued.
"""
