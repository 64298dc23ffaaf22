"""A made-up API key, and the ways in which servers and programs write one."""

import base64
import codecs
import html
import json
from urllib.parse import quote

KEY = "sk-Zq7/Lm+4Xw9&Tb'2Rv?>Hn8/Ke3~Yd6Pu1Gs5Jc0Aw=="


def each_character(form):
    return lambda text: "".join(form.format(ord(each)) for each in text)


def slashes(text):
    return json.dumps(text)[1:-1].replace("/", "\\/")


def in_base64(before, encode=base64.b64encode):
    return lambda text: encode(f"{before}{text}".encode()).decode()


ENCODINGS = {
    "plain": str,
    "JSON": slashes,
    "JSON twice": lambda text: slashes(slashes(text)),
    "JSON, all escaped": each_character("\\u{:04x}"),
    "JSON, all escaped, twice": lambda text: slashes(each_character("\\u{:04X}")(text)),
    "percent": lambda text: quote(text, safe=""),
    "percent twice": lambda text: quote(quote(text)),
    "percent, all escaped": each_character("%{:02x}"),
    "JSON in percent": lambda text: quote(slashes(text)),
    "HTML": html.escape,
    "HTML twice": lambda text: html.escape(html.escape(text)),
    "HTML, decimal": each_character("&#{};"),
    "HTML, named": lambda text: html.escape(text).replace("/", "&sol;").replace("+", "&plus;"),
    "HTML in Go's JSON": lambda text: html.escape(text).replace("&", "\\u0026"),
    **{f"base64 after {len(before)}": in_base64(before) for before in ("", ":", "u:")},
    **{
        f"URL-safe base64 after {len(before)}": in_base64(before, base64.urlsafe_b64encode)
        for before in ("", ":", "u:")
    },
    "base64 in lines": in_base64("Authorization: Bearer ", base64.encodebytes),
    "base64 in lines, in JSON": lambda text: slashes(in_base64("Authorization: Bearer ", base64.encodebytes)(text)),
    "base64 in percent": lambda text: quote(in_base64("")(text), safe=""),
    "hex": lambda text: text.encode().hex(),
    "hex in capitals, spaced": lambda text: text.encode().hex(" ").upper(),
    "hex with colons": lambda text: text.encode().hex(":"),
    "a list of bytes": lambda text: str(list(text.encode()))[1:-1],
    "repr": lambda text: repr(f'"{text}')[2:-1],
    "repr of UTF-16": lambda text: repr(codecs.encode(text, "utf-16-le"))[2:-1],
    "wrapped": lambda text: f"{text[:9]}\r\n    {text[9:]}",
}


def leaks(data):
    """The encodings in which a good part of the key is in these bytes."""
    forms = {name: encode(KEY) for name, encode in ENCODINGS.items()}
    plain = data.replace(b"\0", b"")
    return [name for name, form in forms.items() if form[-24:-4].encode() in plain]
