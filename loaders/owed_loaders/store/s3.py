"""A store in S3, or in any server that speaks its protocol."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.model import OperationModel
from botocore.parsers import ResponseParserError

from owed_loaders.errors import InputError, StoreError
from owed_loaders.urls import explain_odd_key

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_MISSING = {"NoSuchKey", "404"}
_PRECONDITION_FAILED, _CONFLICT = 412, 409
_SECONDS_BEFORE_EACH_SWAP = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)
_NOT_S3 = "the server does not answer as S3 does"
_EXPECTED_FIELDS = {
    "GetObject": {"ETag"},
    "HeadObject": {"ETag"},
    "PutObject": {"ETag"},
    "ListObjectsV2": {"Name", "IsTruncated", "KeyCount", "Contents"},
}
_CREDENTIAL_ERROR = re.compile("Access|Auth|Credential|Signature|Token|^40[13]$")
_ADVICE = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "AccessDenied": "The credentials must allow listing, reading, writing and deleting under this prefix.",
    "NotImplemented": "The server must support conditional writes (If-Match and If-None-Match).",
    "RequestTimeTooSkewed": "Set this machine's clock.",
}


class S3Store:
    """Keeps objects under a prefix of a bucket. An object's version is its ETag, and `swap` is a conditional PUT."""

    def __init__(self, url: str) -> None:
        self._location = url.rstrip("/")
        self._bucket, _, prefix = self._location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._unquotes_etags = False
        with self._translate_errors("open"):
            self._client = connect()
        if (odd := explain_odd_key(self._bucket, prefix)) and not self._is_in_use():
            raise InputError(f"a run can't be at {self._location}: {odd}")

    @property
    def location(self) -> str:
        return self._location

    def sizes(self, folder: str) -> dict[str, int]:
        with self._translate_errors(f"list {folder} in"):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/", Delimiter="/"
            )
            return {
                item["Key"].removeprefix(self._prefix): item["Size"]
                for page in pages
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")
            }

    def get(self, name: str) -> bytes | None:
        found = self.get_versioned(name)
        return found[0] if found else None

    def get_range(self, name: str, start: int, length: int) -> bytes | None:
        with self._translate_errors(f"read {name} in", allow=_MISSING):
            span = f"bytes={start}-{start + length - 1}"
            return self._client.get_object(Bucket=self._bucket, Key=self._prefix + name, Range=span)["Body"].read()
        return None

    def get_versioned(self, name: str) -> tuple[bytes, str] | None:
        with self._translate_errors(f"read {name} in", allow=_MISSING):
            found = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return found["Body"].read(), found["ETag"]
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._translate_errors(f"write {name} in"):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)

    def swap(self, name: str, data: bytes, version: str | None) -> str | None:
        """A refusal is checked against the object, and the write is tried again if its condition does hold.

        S3 asks for that after a 409. Ceph and DigitalOcean Spaces answer 412 unless the ETag comes without its quotes,
        which other servers need, so the spelling that was last accepted is tried first.
        """
        unquoted = self._unquotes_etags
        for seconds in _SECONDS_BEFORE_EACH_SWAP:
            time.sleep(seconds)
            with self._translate_errors(f"write {name} in"):
                try:
                    written = self._put_if(name, data, version.strip('"') if version and unquoted else version)
                except ClientError as error:
                    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                    code = error.response.get("Error", {}).get("Code", "")
                    if status not in (_PRECONDITION_FAILED, _CONFLICT) and code not in _MISSING:
                        raise
                else:
                    if version:
                        self._unquotes_etags = unquoted
                    return written
            current = self.get_versioned(name)
            if current and current[0] == data:  # boto3's own retry can fail against its first try, which did land.
                return current[1]
            if (current[1] if current else None) != version:
                return None
            unquoted ^= status == _PRECONDITION_FAILED
        raise StoreError(
            f"can't write {name} in the store {self.location}: it keeps answering {status} to a write with "
            f"{'If-Match' if version else 'If-None-Match'}, although the condition holds. "
            "Check that the server, and any proxy before it, supports conditional writes."
        )

    def delete(self, name: str) -> None:
        with self._translate_errors(f"delete {name} in", allow=_MISSING):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def _put_if(self, name: str, data: bytes, etag: str | None) -> str:
        key = self._prefix + name
        if etag is None:
            return self._client.put_object(Bucket=self._bucket, Key=key, Body=data, IfNoneMatch="*")["ETag"]
        return self._client.put_object(Bucket=self._bucket, Key=key, Body=data, IfMatch=etag)["ETag"]

    def _is_in_use(self) -> bool:
        """Whether the server lists objects under the prefix exactly as it is spelled.

        An oddly spelled prefix is allowed in that case, so that a run which is already there stays readable.
        """
        with contextlib.suppress(StoreError), self._translate_errors("list"):
            page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            return any(item["Key"].startswith(self._prefix) for item in page.get("Contents", []))
        return False

    @contextlib.contextmanager
    def _translate_errors(self, what: str, allow: set[str] | None = None) -> Iterator[None]:
        """Turn boto3's errors into StoreError, except the codes in `allow`, which just end the block."""
        failed = f"can't {what} the store {self.location}"
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code not in (allow or ()):
                raise StoreError(f"{failed}: {_explain_error(code, error)}") from error
        except NoCredentialsError as error:
            advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            raise StoreError(f"{failed}: no credentials. {advice}") from error
        except (BotoCoreError, ResponseParserError, ValueError) as error:
            cause = _NOT_S3 if isinstance(error, ResponseParserError) else _one_line(str(error))
            raise StoreError(f"{failed}: {cause}. Check the URL and the endpoint (AWS_ENDPOINT_URL).") from error


def _explain_error(code: str, error: ClientError) -> str:
    if code in _ADVICE:
        return f"{code}. {_ADVICE[code]}"
    if _CREDENTIAL_ERROR.search(code):
        return f"{code}. Check the credentials and the endpoint (AWS_ENDPOINT_URL)."
    if code in ("", "500"):  # S3's own failures have names, and boto3 gives this number to a 200 that is not XML.
        cause = _NOT_S3
    else:
        cause = _one_line(f"{code}: {error.response.get('Error', {}).get('Message') or 'no reason given'}")
    return f"{cause}. Check the URL and the endpoint (AWS_ENDPOINT_URL)."


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200].removesuffix(".")


def connect() -> "S3Client":
    """Create an S3 client that is configured from the environment, as the AWS tools are."""
    session = botocore.session.get_session()
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    endpoint = endpoint or session.get_scoped_config().get("endpoint_url")
    if endpoint and not (urlsplit(endpoint).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn")):
        # An instance role is no use to a store outside AWS, so the metadata service is not asked for one.
        session.get_component("credential_provider").remove("iam-role")
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 3},
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=32,
        # Stores outside AWS reject the checksums that boto3 otherwise adds.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    client = boto3.Session(botocore_session=session).client("s3", config=config)
    client.meta.events.register("after-call.s3", _check_is_s3)
    return client


def _check_is_s3(http_response: AWSResponse, parsed: Mapping[str, object], model: OperationModel, **_: object) -> None:
    """Refuse a successful response that lacks S3's fields.

    A web server can answer 200 to anything, and its page must not pass for an object or an empty listing.
    """
    expected = _EXPECTED_FIELDS.get(model.name)
    if expected and http_response.status_code < 300 and expected.isdisjoint(parsed):
        raise ValueError(_NOT_S3)
