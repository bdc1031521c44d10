"""A store's objects in an S3 bucket. Conditional puts take the place of locks."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any

from pipeline.errors import StoreError, UsageError
from pipeline.records.resource import present
from pipeline.store.backends.objects import Conflict, Stored, overlapped

try:
    import botocore.session
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import BotoCoreError, ClientError
    from fsspec.spec import AbstractBufferedFile
    from obstore import exceptions
    from obstore.fsspec import FsspecStore
    from obstore.store import S3Store
except ImportError:
    raise StoreError('a store on S3 needs the "s3" extra: pip install ".[s3]" in the checkout.') from None

_CREATE_ATTEMPTS = 8
_READ_AHEAD = 64 * 1024
_RETRIES: Any = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}


class _RangeReader(AbstractBufferedFile):  # type: ignore[misc,unused-ignore]
    """An object as a file. Unlike obstore's, it keeps its read-ahead buffer when Arrow seeks a column."""

    def __init__(self, client: S3Store, key: str, read_ahead: bool) -> None:
        self._client = client
        with _as_os_error():
            size = client.head(key)["size"]
        super().__init__(
            None, key, block_size=_READ_AHEAD, size=size, cache_type="readahead" if read_ahead else "none"
        )

    def _fetch_range(self, start: int, end: int) -> bytes:
        with _as_os_error():
            return bytes(self._client.get_range(self.path, start=start, end=end))


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except exceptions.BaseError as error:
        raise OSError(str(error)) from error


class Bucket:
    remote = True

    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        if not re.match(r"s3://[^/]", location):
            raise UsageError(f"{location}: a store is a folder, or s3://BUCKET/PREFIX.")
        with self._reporting("open"):
            self._settings = _aws_settings()
            self._client = S3Store.from_url(self.location, retry_config=_RETRIES, **self._settings)

    def get(self, key: str) -> Stored | None:
        with self._reporting("read"), suppress(FileNotFoundError):
            answer = self._client.get(key)
            version = answer.meta["e_tag"] or ""
            return Stored(bytes(answer.bytes()), version)
        return None

    def version(self, key: str) -> str | None:
        with self._reporting("read"), suppress(FileNotFoundError):
            return self._client.head(key)["e_tag"] or ""
        return None

    def keys(self, prefix: str) -> list[str]:
        return sorted(self.versions(prefix))

    def versions(self, prefix: str) -> dict[str, str]:
        with self._reporting("read"):
            return {entry["path"]: entry["e_tag"] or "" for entry in self._client.list(prefix).collect()}

    def copy(self, keys: Mapping[str, str]) -> None:
        with self._reporting("write"):
            overlapped(lambda key: self._client.copy(key, keys[key]), keys)

    def put(self, objects: Mapping[str, bytes]) -> None:
        with self._reporting("write"):
            overlapped(lambda key: self._client.put(key, objects[key], use_multipart=False), objects)

    def create(self, key: str, data: bytes) -> bool:
        try:
            self.replace(key, data, None)
        except Conflict:
            return False
        return True

    def replace(self, key: str, data: bytes, version: str | None) -> str:
        mode: Any = "create" if version is None else {"e_tag": version}
        for attempt in range(_CREATE_ATTEMPTS):
            with (
                self._reporting("write"),
                suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError),
            ):
                return self._client.put(key, data, mode=mode, use_multipart=False)["e_tag"] or ""
            # S3 also refuses, with 409, a put that overlaps another. That one may yet fail.
            if version is not None or self.version(key) is not None:
                raise Conflict(key)
            time.sleep(0.05 * 2**attempt)
        raise StoreError(f"other writers keep colliding at {self.location}/{key}. Run the command again.")

    def delete(self, keys: Iterable[str]) -> None:
        with self._reporting("write"):
            if doomed := list(keys):
                self._client.delete(doomed)

    def lock(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()

    def open(self, key: str, *, read_ahead: bool = True) -> AbstractContextManager[Any]:
        file: AbstractContextManager[Any] = _RangeReader(self._client, key, read_ahead)
        return file

    def address(self, key: str) -> str:
        return f"{self.location}/{key}"

    def polars_options(self) -> dict[str, Any]:
        named = {f"aws_{name}": self._settings.get(name) for name in ("endpoint", "region")}
        options = present(**named, aws_allow_http=str(self._settings["client_options"]["allow_http"]).lower())
        if (current := self._settings.get("credential_provider")) is None:
            return {"storage_options": options | {"aws_skip_signature": "true"}, "credential_provider": None}

        def credentials() -> tuple[dict[str, str], int]:
            key = current()
            names = {"access_key_id": "access_key_id", "secret_access_key": "secret_access_key"}
            spelled = {f"aws_{name}": key[own] for name, own in (names | {"session_token": "token"}).items()}
            return present(**spelled), int(key["expires_at"].timestamp())

        return {"storage_options": options, "credential_provider": credentials}

    def file_system(self) -> FsspecStore:
        return self._file_system

    @cached_property
    def _file_system(self) -> FsspecStore:
        options: dict[str, Any] = self._settings | {"retry_config": _RETRIES, "skip_instance_cache": True}
        file_system = FsspecStore("s3", **options)
        # By default it reads a megabyte ahead, which is more than most columns of a file.
        file_system.open = partial(file_system.open, buffer_size=_READ_AHEAD)  # type: ignore[method-assign,unused-ignore]
        return file_system

    def tidy(self) -> None:
        """Does nothing, since an interrupted put leaves nothing behind."""

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, BotoCoreError, ClientError, OSError, ValueError) as error:
            cause = " ".join(str(error).partition("Debug source")[0].split())[:300]
            raise StoreError(
                f"cannot {verb} the store at {self.location}: {cause}. "
                "Check the bucket, AWS_ENDPOINT_URL and the credentials."
            ) from None


def _aws_settings() -> dict[str, Any]:
    """The endpoint, region and credentials, found as the AWS SDK finds them."""
    session = botocore.session.Session()
    configured = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
    endpoint = configured or os.environ.get("AWS_ENDPOINT")
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
    options = {"allow_http": str(endpoint).startswith("http://"), "timeout": timedelta(minutes=5)}
    settings = present(endpoint=endpoint, region=region, client_options=options)
    if os.environ.get("AWS_SKIP_SIGNATURE"):
        return settings
    if not os.environ.get("KLEDGER_S3_INSTANCE_ROLE"):  # the look-up waits on a service that may not exist
        session.get_component("credential_provider").remove("iam-role")
    if (credentials := session.get_credentials()) is None:
        raise StoreError(
            "there are no credentials for S3. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or KLEDGER_S3_INSTANCE_ROLE=1 on a machine that has a role."
        )

    def current() -> dict[str, Any]:
        key, expiry = credentials.get_frozen_credentials(), datetime.now(UTC) + timedelta(minutes=10)
        return {
            "access_key_id": key.access_key,
            "secret_access_key": key.secret_key,
            "token": key.token,
            "expires_at": expiry,
        }

    return settings | {"credential_provider": current}
