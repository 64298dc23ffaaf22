"""Secrets are replaced in every usual encoding, and nothing else is."""

import base64
import json
from urllib.parse import quote_plus

import pytest

from owed_runner.sweep.environment import exported_secrets, redact, redact_answer, redact_file
from support.api_key import ENCODINGS, KEY, slashes

SECRETS = {KEY: "KEY"}
BEFORE, AFTER = "é 50% \\frac &amp; \\u0041\n<", ">\t%41 \\n \ud800 the end"


@pytest.mark.parametrize("replace", [redact, redact_answer])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_key_is_replaced_and_the_text_around_it_is_kept(replace, encoding):
    form = ENCODINGS[encoding](KEY)

    first, second, rest = replace(f"{BEFORE}{form}{AFTER}" * 2, SECRETS).split("${KEY}")

    left, right = first.removeprefix(BEFORE), rest.removesuffix(AFTER)
    assert (first, second, rest) == (BEFORE + left, right + AFTER + BEFORE + left, right + AFTER)
    # Base64 keeps what was encoded beside the key, and a character that the two share.
    assert len(left) <= (30 if "in lines" in encoding else 3 * ("base64" in encoding))
    assert len(right) <= (9 if "base64" in encoding else 4 * ("UTF-16" in encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_stays_readable_in_its_encoding(encoding):
    data = f"naïve = {KEY}\r\nnext = {slashes(KEY)}".encode(encoding)

    assert redact_file(data, SECRETS).decode(encoding) == "naïve = ${KEY}\r\nnext = ${KEY}"


def test_json_stays_valid_where_a_key_starts_with_an_escape():
    key = "/Zq7Lm4Xw9Tb2Rv"

    assert json.loads(redact(f'"bad key {slashes(key)}"', {key: "KEY"})) == "bad key ${KEY}"


@pytest.mark.parametrize("key", ["pa55 wörd/Zq7Lm", "Zq7%2FLm\\n4Xw&amp;9"])
@pytest.mark.parametrize("encode", [str, slashes, quote_plus])
def test_a_key_may_hold_spaces_accents_and_what_looks_like_escapes(key, encode):
    assert redact(f"<{encode(key)}>", {key: "KEY"}) == "<${KEY}>"


def test_a_key_that_was_cut_is_replaced_in_a_log_and_not_in_an_answer():
    text = f"{KEY[17:]} was refused, as was {slashes(KEY[:30])}…"

    assert redact(text, SECRETS) == "${KEY} was refused, as was ${KEY}…"
    assert redact(ENCODINGS["base64 after 0"](KEY)[:40], SECRETS) == "${KEY}"
    assert redact_answer(text, SECRETS) == text


@pytest.mark.parametrize("value", ["https://host/v1?token={}&v=2", "https://me:{}@host/v1", "Bearer {}"])
def test_the_secret_part_of_a_longer_value_is_replaced_alone(value):
    secrets = {value.format("Zq7Lm4Xw9Tb2"): "VALUE"}

    assert redact_answer("no such token: Zq7Lm4Xw9Tb2.", secrets) == "no such token: ${VALUE}."


@pytest.mark.parametrize(
    "value",
    [
        *("x", "EMPTY", "1234", "123456", "1234567890123456", "password", "not-needed", "sk-1234", "your-api-key"),
        *("0123456789abcdef", "x" * 32, "127.0.0.1:8000", "http://localhost:8000/v1", "https://api.example.com/v1"),
    ],
)
def test_a_placeholder_or_an_address_is_left_in_an_answer(value):
    text = f"The answer is {value}, or {base64.b64encode(value.encode()).decode()}."

    assert redact_answer(text, {value: "KEY"}) == text
    assert redact_file(text.encode(), {value: "KEY"}) == text.encode()


def test_a_weak_key_is_still_replaced_in_an_error():
    secrets = {"ollama": "WORD", "ab/c+d": "SHORT", "x": "TINY"}

    assert redact("Ollama: x, ollama, ab\\/c%2Bd", secrets) == "Ollama: x, ${WORD}, ${SHORT}"


def test_variables_that_are_named_like_secrets_count_unless_they_hold_placeholders(monkeypatch):
    for name, value in {"HF_TOKEN": KEY, "OPENAI_API_KEY": "EMPTY", "CACHE_KEY": "linux-x64-node18"}.items():
        monkeypatch.setenv(name, value)

    found = exported_secrets()

    assert found[KEY] == "HF_TOKEN"
    assert {"OPENAI_API_KEY", "CACHE_KEY"}.isdisjoint(found.values())
