"""Reads a source in S3: an object, a prefix or a glob."""

import fnmatch
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from owed_loaders.errors import InputError, listing, short_reason
from owed_loaders.formats.detect import read_file
from owed_loaders.locations import saved_dataset
from owed_loaders.locations.file_selection import choose_files, is_glob
from owed_loaders.rows import Located
from owed_loaders.spec import Findings, Source
from owed_loaders.store.s3 import connect
from owed_loaders.urls import explain_odd_key

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


def read(source: Source, bucket: str, key: str, findings: Findings) -> Iterator[Located]:
    """Yield the source's rows, and turn boto3's errors into messages that say what to check."""
    failed = f"{source.location} can't be read"
    try:
        yield from _read(connect(), bucket, key, source, findings)
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        if odd := explain_odd_key(bucket, key):
            raise InputError(f"{failed} ({code}): {odd}") from None
        advice = "Check the bucket's name, the endpoint (AWS_ENDPOINT_URL), and that the credentials may list and read."
        raise InputError(f"{failed}: {code}. {advice}") from None
    except NoCredentialsError:
        advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        raise InputError(f"{failed}: no credentials. {advice}") from None
    except (BotoCoreError, Boto3Error, OSError, ResponseParserError, ValueError) as error:
        raise InputError(
            f"{failed}: {short_reason(error)}. Check the URL and the endpoint (AWS_ENDPOINT_URL)."
        ) from None


def _read(client: "S3Client", bucket: str, key: str, source: Source, findings: Findings) -> Iterator[Located]:
    if key and not key.endswith("/") and _exists(client, bucket, key):
        prefix, names = "", [key]
    else:
        prefix = f"{key.rstrip('/')}/" if key else ""
        names = _list_names(client, bucket, prefix)
        if saved_dataset.is_saved_dataset(names):
            yield from _read_saved_dataset(client, bucket, prefix, names, source)
            return
        if inner := sorted({name.partition("/")[0] for name in names if "/" in name and name[0] not in "._"}):
            findings.note(f"{source.location}: skipped the folders {listing(inner, 5)}; a glob with ** reads them.")
        if names:
            names = [name for name in names if "/" not in name]
        else:
            prefix, names = _expand_glob(client, bucket, key, source)
        names = choose_files(names, source, findings)
    if source.format == "hf":
        raise InputError(f"{source.location} is not a folder that `save_to_disk` wrote. Correct the URL or `format`.")
    for name in names:
        # Download first: the parsers seek, and an open connection would time out under a slow consumer.
        with tempfile.TemporaryFile() as copy:
            client.download_fileobj(bucket, prefix + name, copy)
            yield from read_file(copy, f"s3://{bucket}/{prefix}{name}", source, findings)


def _exists(client: "S3Client", bucket: str, key: str) -> bool:
    try:
        client.head_object(Bucket=bucket, Key=key)
    except ClientError as error:
        # A missing key is a 403 to credentials that may list only a prefix. Listing tells the two apart.
        if error.response.get("Error", {}).get("Code") not in ("403", "404", "NoSuchKey"):
            raise
        return False
    return True


def _list_names(client: "S3Client", bucket: str, prefix: str) -> list[str]:
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    keys = (item["Key"] for page in pages for item in page.get("Contents", []))
    return [key.removeprefix(prefix) for key in keys if not key.endswith("/")]


def _expand_glob(client: "S3Client", bucket: str, key: str, source: Source) -> tuple[str, list[str]]:
    """Return the glob's fixed prefix, and the names under it that match."""
    parts = key.split("/")
    fixed = next((index for index, part in enumerate(parts) if is_glob(part)), None)
    if fixed is not None:
        prefix = "".join(f"{part}/" for part in parts[:fixed])
        if names := [name for name in _list_names(client, bucket, prefix) if _matches(name.split("/"), parts[fixed:])]:
            return prefix, names
    if odd := explain_odd_key(bucket, key):
        raise InputError(f"{source.location} matches no object: {odd}")
    raise InputError(f"{source.location} matches no object that these credentials can read. Check the URL.")


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match a path against a glob as on disk: `*` stays inside a folder, and `**` crosses any number of them."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    fits = parts[0] == pattern[0] or fnmatch.fnmatchcase(parts[0], pattern[0])
    return fits and _matches(parts[1:], pattern[1:])


def _read_saved_dataset(
    client: "S3Client", bucket: str, prefix: str, names: list[str], source: Source
) -> Iterator[Located]:
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            parts = name.split("/")
            # A key may hold "..", which must not lead out of the folder.
            if not {"", ".", ".."} & set(parts) and parts[:-1] in ([], [source.split]):
                path = Path(folder, name)
                path.parent.mkdir(exist_ok=True)
                client.download_file(bucket, prefix + name, str(path))
        yield from saved_dataset.read(Path(folder), source)
