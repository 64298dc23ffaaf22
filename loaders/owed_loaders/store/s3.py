"""A store in S3, or in anything that speaks its protocol."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from owed_loaders.errors import StoreError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_MISSING = {"NoSuchKey", "404"}
_LOST_RACE = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}
_MENDS = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "AccessDenied": "The credentials must allow listing, reading, writing and deleting under this prefix.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
}


class S3Store:
    def __init__(self, url: str) -> None:
        self._location = url.rstrip("/")
        self._bucket, _, prefix = self._location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        with self._doing("open"):
            self._client = connect()

    @property
    def location(self) -> str:
        return self._location

    def sizes(self, folder: str) -> dict[str, int]:
        with self._doing(f"list {folder} in"):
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
        with self._doing(f"read {name} in", allow=_MISSING):
            span = f"bytes={start}-{start + length - 1}"
            return self._client.get_object(Bucket=self._bucket, Key=self._prefix + name, Range=span)["Body"].read()
        return None

    def get_versioned(self, name: str) -> tuple[bytes, str] | None:
        with self._doing(f"read {name} in", allow=_MISSING):
            found = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return found["Body"].read(), found["ETag"]
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._doing(f"write {name} in"):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)

    def swap(self, name: str, data: bytes, version: str | None) -> str | None:
        key = self._prefix + name
        with self._doing(f"write {name} in", allow=_LOST_RACE):
            if version is None:
                return self._client.put_object(Bucket=self._bucket, Key=key, Body=data, IfNoneMatch="*")["ETag"]
            return self._client.put_object(Bucket=self._bucket, Key=key, Body=data, IfMatch=version)["ETag"]
        # boto3's own retry can fail the condition against its first try, which did land.
        current = self.get_versioned(name)
        return current[1] if current and current[0] == data else None

    def delete(self, name: str) -> None:
        with self._doing(f"delete {name} in", allow=_MISSING):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    @contextlib.contextmanager
    def _doing(self, what: str, allow: set[str] | None = None) -> Iterator[None]:
        """Turn boto3's errors into StoreError, except the codes in `allow`, which just end the block."""
        failed = f"can't {what} the store {self.location}"
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code not in (allow or ()):
                mend = _MENDS.get(code, "Check the credentials and the endpoint (AWS_ENDPOINT_URL).")
                raise StoreError(f"{failed}: {code}. {mend}") from error
        except NoCredentialsError as error:
            mend = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            raise StoreError(f"{failed}: no credentials. {mend}") from error
        except (BotoCoreError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise StoreError(f"{failed}: {cause}. Check the URL and the endpoint (AWS_ENDPOINT_URL).") from error


def connect() -> "S3Client":
    """A client set up from the environment, as the AWS tools are."""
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
    return boto3.Session(botocore_session=session).client("s3", config=config)
