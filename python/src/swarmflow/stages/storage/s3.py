"""The store whose paths are s3://BUCKET/KEY. This module is imported only when one is used."""

import contextlib
import errno
import functools
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Buffer, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import boto3
import botocore.config
import botocore.exceptions
import botocore.session

from swarmflow.v1.stage_pb2 import Fingerprint

_BLOCK = 16 << 10
_CACHED_BLOCKS = (64 << 20) // _BLOCK
_FETCH_THREADS = 8
_SPOOL_BYTES = 64 << 20  # A larger upload waits on disk.
# botocore's other sources of credentials ask a metadata service, or may.
_LOCAL_CREDENTIALS = ("env", "shared-credentials-file", "config-file")


def make_session() -> Any:
    session = botocore.session.get_session()
    if os.environ.get("SWARMFLOW_S3_INSTANCE_CREDENTIALS") != "1":
        session.set_config_variable("defaults_mode", "legacy")  # "auto" asks the instance for its region.
        resolver = session.get_component("credential_provider")
        resolver.providers = [each for each in resolver.providers if each.METHOD in _LOCAL_CREDENTIALS]
    return boto3.Session(botocore_session=session, region_name=os.environ.get("AWS_REGION") or None)


def _location(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@contextlib.contextmanager
def _explained(action: str, url: str) -> Iterator[None]:
    """Turns the library's errors into an OSError whose number says whether it may pass."""
    try:
        yield
    except botocore.exceptions.ClientError as error:
        status, name = (
            error.response["ResponseMetadata"]["HTTPStatusCode"],
            error.response["Error"].get("Code"),
        )
        if name == "NoSuchBucket":
            code, remedy = errno.ENXIO, "; create the bucket"
        elif status == 404:
            code, remedy = errno.ENOENT, ""
        elif status == 412:
            code, remedy = errno.ESTALE, "; it has changed since the run began, so put the original back"
        elif status in (401, 403):
            code, remedy = errno.EACCES, "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        elif status >= 500 or status in (408, 429) or name == "RequestTimeout":
            code, remedy = errno.EAGAIN, ""
        else:
            code, remedy = errno.EINVAL, "; check AWS_ENDPOINT_URL and AWS_REGION"
        raise OSError(code, f"cannot {action} {url} (HTTP {status} {name}{remedy})") from None
    except botocore.exceptions.BotoCoreError as error:
        lasting = botocore.exceptions.NoCredentialsError, botocore.exceptions.ParamValidationError
        code = errno.EINVAL if isinstance(error, lasting) else errno.EAGAIN
        raise OSError(code, f"cannot {action} {url} ({error})") from None


class ObjectRanges:
    """Keeps the blocks that were last asked for. Requests name the ETag, so a new object is never read."""

    def __init__(self, client: Any, fetchers: ThreadPoolExecutor, url: str) -> None:
        self._client, self._fetchers, self._url = client, fetchers, url
        with _explained("read", url):
            head = client.head_object(**_location(url))
        self._etag = head["ETag"]
        self.fingerprint = Fingerprint(size=head["ContentLength"], digest=self._etag.replace('"', ""))
        self._lock = threading.Lock()
        self._blocks: OrderedDict[int, Future[bytes]] = OrderedDict()

    def touched(self) -> bool:
        return False

    def read(self, starts: Sequence[int], length: int) -> bytes:
        if len(starts) == 1 and length > 4 * _BLOCK:
            return self._fetch(starts[0], length)
        windows = [(start % _BLOCK, self._request(start, length)) for start in starts]
        return b"".join(
            b"".join(map(Future.result, blocks))[skip : skip + length] for skip, blocks in windows
        )

    def expect(self, starts: Sequence[int], length: int) -> None:
        for start in starts:
            self._request(start, length)

    def _request(self, start: int, length: int) -> list[Future[bytes]]:
        blocks = []
        with self._lock:
            for offset in range(start - start % _BLOCK, start + length, _BLOCK):
                block = self._blocks.pop(offset, None)
                if block is None or (block.done() and block.exception()):
                    block = self._fetchers.submit(self._fetch, offset, _BLOCK)
                self._blocks[offset] = block
                blocks.append(block)
            while len(self._blocks) > _CACHED_BLOCKS:
                self._blocks.popitem(last=False)
        return blocks

    def _fetch(self, offset: int, most: int) -> bytes:
        length = min(most, self.fingerprint.size - offset)
        span = f"bytes={offset}-{offset + length - 1}"
        with _explained("read", self._url):
            data: bytes = self._client.get_object(**_location(self._url), Range=span, IfMatch=self._etag)[
                "Body"
            ].read()
        if len(data) != length:
            raise OSError(errno.ERANGE, f"cannot read a range of {self._url}")
        return data


class ObjectStore:
    def __init__(self) -> None:
        has_endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        config = botocore.config.Config(
            connect_timeout=3,
            read_timeout=10,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=4 * _FETCH_THREADS,
            s3={"addressing_style": "path" if has_endpoint else "auto"},
            # Many stores reject the newer checksums, and a manifest has SHA-256 digests anyway.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._client = make_session().client("s3", config=config)
        self._fetchers = ThreadPoolExecutor(_FETCH_THREADS, "s3")

    def size_of(self, file: str) -> int | None:
        with contextlib.suppress(FileNotFoundError), _explained("read", file):
            return int(self._client.head_object(**_location(file))["ContentLength"])
        return None

    def read(self, file: str) -> bytes:
        with _explained("read", file):
            return bytes(self._client.get_object(**_location(file))["Body"].read())

    def open_ranges(self, file: str) -> ObjectRanges:
        return ObjectRanges(self._client, self._fetchers, file)

    def write(self, file: str, parts: Iterable[Buffer]) -> None:
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as body, _explained("write", file):
            for part in parts:
                body.write(part)
            body.seek(0)
            self._client.upload_fileobj(body, **_location(file))

    def names_in(self, folder: str) -> list[str]:
        bucket, prefix = _location(folder.rstrip("/") + "/").values()
        keys: list[str] = []
        with _explained("list", folder):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
                keys += (each["Key"] for each in page.get("Contents", []))
                keys += (each["Prefix"] for each in page.get("CommonPrefixes", []))
        return [name for key in keys if (name := key.removeprefix(prefix).partition("/")[0])]

    def delete(self, path: str) -> None:
        for name in self.names_in(path):
            self.delete(f"{path}/{name}")
        with _explained("delete", path):
            self._client.delete_object(**_location(path))


@functools.cache
def object_store() -> ObjectStore:
    return ObjectStore()
