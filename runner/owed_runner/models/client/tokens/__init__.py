"""Generating with token ids, on the engines that take and give them.

`TokenApi` (`api.py`) has each engine's routes for tokenising. With it, `prompts.py` cuts a prompt to fit the context,
and checks that an assistant's last message is really continued.
"""
