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


def test_a_small_part_of_a_key_is_replaced_in_a_log_and_not_in_an_answer():
    text = f"{KEY[-13:]} was refused, as was {slashes(KEY[:14])}…"

    assert redact(text, SECRETS) == "${KEY} was refused, as was ${KEY}…"
    assert redact(ENCODINGS["base64 after 0"](KEY)[:40], SECRETS) == "${KEY}"
    assert redact_answer(text, SECRETS) == text


LONG_KEY = "sk-proj-Ab3dEf9/GhIjK+lMn0PqRsTuVwXyZ_12-34567890aBcDeFgHiJkLmNo"
THIRDS = [LONG_KEY[:22], LONG_KEY[22:44], LONG_KEY[44:]]


@pytest.mark.parametrize("replace", [redact, redact_answer])
@pytest.mark.parametrize("between", [" │\n│ ", "'\n b'", "\x1b[0m\x1b[32m", "=\n", "</span><span>"])
def test_a_key_in_pieces_is_replaced_whatever_stands_between_them(replace, between):
    assert replace(f"<{between.join(THIRDS)}>", {LONG_KEY: "KEY"}) == f"<{between.join(['${KEY}'] * 3)}>"


def test_an_answer_keeps_a_small_part_of_a_key_beside_the_whole():
    assert redact_answer(f"{LONG_KEY} starts {THIRDS[0]}", {LONG_KEY: "KEY"}) == f"${{KEY}} starts {THIRDS[0]}"
    assert redact_answer("a secret password", {"supersecretpassword": "KEY"}) == "a secret password"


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


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, "{}", True) for name in ("OPENAI_KEY", "OPENAI_API_KEY_2", "PGPASSWORD", "GH_PAT", "BEARER_TOKEN_EU")),
        ("DATABASE_URL", "postgres://me:{}@host/db", True),
        ("HF_TOKEN_PATH", "/home/{}/token", False),
        ("SORT_KEY", "created_at_timestamp_2", False),
        ("GIT_COMMIT", "{}", False),
    ],
)
def test_a_random_value_under_a_doubtful_name_counts_and_so_does_a_urls_password(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value.format(random := "Zq7Lm4Xw9Tb2RvHn8Ke3"))

    assert [found for found, its in exported_secrets().items() if its == name] == [random] * secret
