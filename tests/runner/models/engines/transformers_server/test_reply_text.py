"""A reply's text, put together token by token, is the text of all its tokens at once."""

import random

import pytest

from owed_runner.models.engines.transformers_server.reply_text import Decoder, StopFilter

PIECES = [b"<s>", b" a", b" ", b".", b"n't", b"\n", *(bytes([each]) for each in "é🙂".encode())]


class Tokenizer:
    """Like SentencePiece with bytes for rare characters, it drops a text's first space."""

    def __init__(self, cleans_up):
        self.clean_up_tokenization_spaces = cleans_up

    def encode(self, text, add_special_tokens):
        return {"a .": [1, 2, 3]}[text]

    def decode(self, tokens, skip_special_tokens=False):
        data = b"".join(PIECES[token] for token in tokens if token or not skip_special_tokens)
        text = data.decode(errors="replace").removeprefix(" ")
        return text.replace(" .", ".").replace(" n't", "n't") if self.clean_up_tokenization_spaces else text


@pytest.mark.parametrize("cleans_up", [False, True])
@pytest.mark.parametrize("skips_special", [False, True])
def test_pieces_add_up_to_the_whole_text(cleans_up, skips_special):
    tokenizer, draw = Tokenizer(cleans_up), random.Random(0)
    runs = [*([token] for token in range(len(PIECES))), [0] * 8, [6, 7], [8, 9, 10, 11], [8, 9, 10, 11] * 3]
    for _ in range(200):
        tokens = [token for run in draw.choices(runs, k=draw.randint(1, 60)) for token in run]
        decoder = Decoder(tokenizer, skips_special)
        assert "".join(map(decoder.add, tokens)) + decoder.finish() == tokenizer.decode(tokens, skips_special)


@pytest.mark.parametrize(("before", "tokens", "text"), [([1], [1], " a"), ([1, 8, 9], [10, 11], "🙂")])
def test_a_continued_reply_keeps_the_space_or_the_character_at_its_join(before, tokens, text):
    assert "".join(map(Decoder(Tokenizer(False), True, before).add, tokens)) == text


def test_only_what_may_start_a_stop_string_is_held_back():
    stop = StopFilter(["Q: ", "\n\nQ"])

    assert [stop.add(piece) for piece in ("A\n", "B Q", "!\n", "\nQ: C", "D")] == ["A", "\nB ", "Q!", "", ""]
    assert (stop.found, stop.finish()) == ("\n\nQ", "")
