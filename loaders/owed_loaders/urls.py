"""Tells a URL from a path, parses S3 URLs, and explains what is wrong with a malformed one."""

import os
import posixpath
import re

from owed_loaders.errors import InputError

_SCHEME = re.compile(r"\s*(s3[an]?|gs|gcs|az|abfss?|r2|hdfs|https?|file)(?::[/\\]*|//)(.*)", re.I | re.S)
_BUCKET = re.compile(r"(?!\.+$)[\w.-]{1,255}|arn:.+", re.A)


def is_url(location: str) -> bool:
    """Whether `location` is a URL, or a mistyped one such as s3:/bucket.

    A path that really starts that way must be written with ./ in front.
    """
    return "://" in location or _SCHEME.match(location) is not None


def split_s3(url: str, what: str, otherwise: str) -> tuple[str, str]:
    """Split an s3:// URL into its bucket and key.

    Any other URL is refused. The error calls it `what` (such as "a store"), and ends with the advice `otherwise`.
    """
    if not url.startswith("s3://"):
        found = _SCHEME.match(url)
        scheme = found[1] if found else url.partition("://")[0]
        if found and scheme.lower().startswith("s3"):
            meant = found[2] or "bucket/prefix"
            here = f" For the folder of that name, write ./{url}." if os.path.isdir(url) else ""
            raise InputError(f"{url} doesn't start with exactly s3://, so it is no S3 URL. Write s3://{meant}.{here}")
        server = " An S3 server's address goes in AWS_ENDPOINT_URL." if scheme.lower().startswith("http") else ""
        raise InputError(f"{what} can't be a {scheme}:// URL. {otherwise}{server}")
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError(f"{url} names no bucket. Write s3://bucket/prefix.")
    if not _BUCKET.fullmatch(bucket):
        advice = "A server's address goes in AWS_ENDPOINT_URL." if ":" in bucket else "Correct it."
        raise InputError(
            f'{url}: "{bucket}" is no name for a bucket, which has letters, digits and . - _ only. {advice}'
        )
    return bucket, key


def explain_odd_key(bucket: str, key: str) -> str | None:
    """Advice for a key that has //, . or .. in it, or None for an ordinary key.

    Some servers keep those parts, some drop them and some refuse them.
    """
    parts = key.rstrip("/").split("/") if key.strip("/") else []
    odd = next((part or "//" for part in parts if part in ("", ".", "..")), None)
    if odd is None:
        return None
    plain = f"s3://{bucket}{posixpath.normpath('/' + key.lstrip('/'))}".removesuffix("/")
    return f'it has "{odd}" in it, which S3 does not resolve as a path would. Take that out, to reach {plain}.'
