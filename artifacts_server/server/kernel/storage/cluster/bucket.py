"""The pack store of a cluster."""

import asyncio
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import botocore.session
import obstore
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from artifacts_server.errors import CannotStart, Outage, Unavailable
from artifacts_server.server.kernel.catalog.transaction import VALUES_AT_ONCE, NotReady
from artifacts_server.server.kernel.git.packs import PackFiles
from artifacts_server.server.kernel.storage import durable
from artifacts_server.server.kernel.storage.pack_store import LfsStore, PackStore

AWAY = "the bucket is not available"
PART_BYTES = 8 << 20
PROBE_SECONDS = 2
SILENT_SECONDS = 5
_INSTANCE, _PACKS, _LFS = "instance", "packs", "lfs"


def abort_unfinished_uploads(url: str, endpoint: str, folders: Iterable[str], begun_before: float) -> None:
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    config = Config(
        connect_timeout=3, read_timeout=30, s3={"addressing_style": "path" if endpoint else "auto"}
    )
    options = {
        "endpoint_url": endpoint or None,
        "region_name": os.environ.get("AWS_REGION"),
        "config": config,
    }
    own = tuple(f"{prefix.strip('/')}/{folder}/".lstrip("/") for folder in folders)
    try:
        with closing(botocore.session.get_session().create_client("s3", **options)) as s3:
            for page in s3.get_paginator("list_multipart_uploads").paginate(
                Bucket=bucket, Prefix=prefix.strip("/")
            ):
                for upload in page.get("Uploads", ()):
                    named = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                    if upload["Key"].startswith(own) and _begun_at(s3, upload, named) <= begun_before:
                        s3.abort_multipart_upload(**named)
    except (BotoCoreError, ClientError) as failure:
        raise Unavailable(f"cannot abort the bucket's unfinished uploads: {failure}") from None


def _begun_at(s3: Any, upload: Mapping[str, Any], named: Mapping[str, str]) -> float:
    """Finds when an upload began. Some services give only the parts' times.

    There, an upload with no part never counts as old, since it costs nothing.
    """
    if "Initiated" in upload:
        return float(upload["Initiated"].timestamp())
    return min(
        (part["LastModified"].timestamp() for part in s3.list_parts(**named).get("Parts", ())),
        default=math.inf,
    )


class PackCache:
    """A node's copies of the bucket's packs."""

    def __init__(self, folder: Path, fetch: Callable[[Path], Iterator[memoryview]]) -> None:
        """`fetch` gives the contents of one of a pack's files, in parts."""
        self._folder, self._fetch = folder, fetch
        self._downloading = [Lock() for _ in range(64)]
        self._awaited: list[Sequence[str]] = []

    def files(self, name: str) -> tuple[Path, Path]:
        files = PackFiles(self._folder / f"{name}.pack")
        return files.pack, files.idx

    def keep(self, name: str, source: PackFiles) -> None:
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            for file, copy in zip((source.pack, source.idx), self.files(name), strict=True):
                copy.hardlink_to(file)

    def open_all(self, names: Sequence[str]) -> list[PackFiles]:
        if not all(map(self._use, names)):
            raise NotReady(partial(self._download_all, names))
        return [PackFiles(self.files(name)[0]) for name in names]

    def _use(self, name: str) -> bool:
        """Says whether a pack is cached, and marks it as used: a file's time is when it was last wanted."""
        try:
            for file in self.files(name):
                os.utime(file)
        except FileNotFoundError:
            return False
        return True

    def _download_all(self, names: Sequence[str]) -> None:
        """Downloads the missing packs. None is evicted meanwhile, since a repo may outgrow the cache."""
        self._awaited.append(names)
        try:
            for name in names:
                with self._downloading[hash(name) % len(self._downloading)]:
                    if not self._use(name):
                        for file in self.files(name):
                            self._download(file)
            for name in names:
                self._use(name)
        finally:
            self._awaited.remove(names)

    def _download(self, file: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".unfinished") as unfinished:
            unfinished.writelines(self._fetch(file))
            unfinished.flush()
            file.unlink(missing_ok=True)
            file.hardlink_to(unfinished.name)

    def entries(self) -> list[tuple[float, int, str]]:
        """Lists each copy's time of last use, size and name. The longest unused comes first."""
        found = []
        for pack in self._folder.glob("*.pack"):
            with suppress(FileNotFoundError):
                about = pack.stat()
                found.append((about.st_mtime, about.st_size + PackFiles(pack).idx.stat().st_size, pack.stem))
        return sorted(found)

    def evict(self, name: str) -> None:
        if not any(name in names for names in list(self._awaited)):
            for file in self.files(name):
                file.unlink(missing_ok=True)


class Lost(Unavailable):
    """The error for a file that the bucket should have, and lacks."""


class BucketStore(PackStore):
    # A node may stand still between its upload and its transaction, and listing a bucket is paid for.
    orphan_seconds = sweep_seconds = 86_400

    def __init__(self, url: str, cache: Path) -> None:
        self.cache = PackCache(cache, lambda file: self.parts(_key(file)))
        self._probing = ThreadPoolExecutor(1, "bucket-probe")
        self._url, self._store = url, _open(url)
        self.lfs = _LfsBucket(self._store)

    def instance(self) -> str | None:
        with _explained(), suppress(FileNotFoundError):
            return bytes(obstore.get(self._store, _INSTANCE).bytes()).decode().strip()
        return None

    def claim(self, instance: str) -> None:
        _upload(self._store, _INSTANCE, f"{instance}\n".encode())

    async def probe(self) -> float:
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                if not await asyncio.get_running_loop().run_in_executor(self._probing, self.instance):
                    raise Outage(AWAY) from FileNotFoundError("it has lost its instance id")
        except TimeoutError:
            raise Outage(AWAY) from None
        return PROBE_SECONDS

    def put_as(self, name: str, source: PackFiles) -> None:
        for file, copy in zip((source.pack, source.idx), self.cache.files(name), strict=True):
            _upload(self._store, _key(copy), file)
        self.cache.keep(name, source)  # Whoever wrote it is likely to read it.

    def open_all(self, names: Sequence[str]) -> list[PackFiles]:
        return self.cache.open_all(names)

    def parts(self, key: str) -> Iterator[memoryview]:
        with _explained():
            try:
                size = obstore.head(self._store, key)["size"]
            except FileNotFoundError:
                raise Lost(f"the bucket has lost {key}: put it back from a backup") from None
            for start in range(0, size, PART_BYTES):
                end = min(size, start + PART_BYTES)
                yield memoryview(obstore.get_range(self._store, key, start=start, end=end))

    def discard(self, name: str) -> None:
        self.cache.evict(name)
        for file in self.cache.files(name):
            with _explained(), suppress(FileNotFoundError):
                obstore.delete(self._store, _key(file))

    def older_than(self, seconds: float) -> Iterator[list[str]]:
        return _older_than(self._store, _PACKS, seconds)

    def abort_uploads(self, seconds: float) -> None:
        if self._url.startswith("s3:"):
            abort_unfinished_uploads(self._url, _endpoint(), (_PACKS, _LFS), time.time() - seconds)

    def try_lock_for_deletion(self) -> AbstractContextManager[bool]:
        """Always succeeds, since in a cluster the catalog has this lock."""
        return nullcontext(True)


class _LfsBucket(LfsStore):
    """The LFS objects in a bucket. No node keeps a copy, since git never reads them."""

    block_bytes = 4 << 20

    def __init__(self, store: obstore.store.ObjectStore) -> None:
        self._store = store

    def put_as(self, name: str, source: Path) -> None:
        _upload(self._store, f"{_LFS}/{name}", source)

    def read(self, name: str, start: int, stop: int) -> bytes:
        with _explained(), suppress(FileNotFoundError):
            return bytes(obstore.get_range(self._store, f"{_LFS}/{name}", start=start, end=stop))
        raise FileNotFoundError(name)

    def discard(self, name: str) -> None:
        with _explained(), suppress(FileNotFoundError):
            obstore.delete(self._store, f"{_LFS}/{name}")

    def older_than(self, seconds: float) -> Iterator[list[str]]:
        return _older_than(self._store, _LFS, seconds)


def _endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")


def _from_profile() -> dict[str, Any]:
    """Gives the credentials and region of an AWS profile, since obstore reads only the environment."""
    session = botocore.session.get_session()
    if os.environ.get("AWS_ACCESS_KEY_ID") or not (
        session.profile or "default" in session.available_profiles
    ):
        return {}
    try:
        found, region = session.get_credentials(), session.get_config_variable("region")
    except BotoCoreError as failure:
        raise CannotStart(f"cannot use the AWS profile: {failure}") from None

    def current() -> dict[str, Any]:
        key, secret, token, *_ = found.get_frozen_credentials()  # It renews those that are about to end.
        expires_at = datetime.now(UTC) + timedelta(minutes=10)
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": expires_at}

    options = {
        "credential_provider": found and current,
        "region": None if "AWS_REGION" in os.environ else region,
    }
    return {name: value for name, value in options.items() if value}


def _open(url: str) -> obstore.store.ObjectStore:
    if url.startswith("file:"):
        return LocalStore.from_url(url, mkdir=True)
    return S3Store.from_url(
        url,
        **_from_profile(),
        disable_bulk_delete=True,  # Some services lack that call, and would keep what was purged.
        client_options={
            "allow_http": _endpoint().startswith("http:"),
            "connect_timeout": "3s",
            "timeout": "30s",
        },
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
    )


def _upload(store: obstore.store.ObjectStore, key: str, contents: Path | bytes) -> None:
    with _explained():
        obstore.put(store, key, contents, chunk_size=PART_BYTES, max_concurrency=2)
        if isinstance(store, LocalStore) and (root := store.prefix):  # obstore does not sync.
            for path in {root / key, (root / key).parent, root}:
                durable.sync(path)


def _older_than(store: obstore.store.ObjectStore, prefix: str, seconds: float) -> Iterator[list[str]]:
    cutoff = time.time() - seconds
    with _explained():
        for page in obstore.list(store, prefix, chunk_size=VALUES_AT_ONCE):
            if old := [
                Path(each["path"]).stem for each in page if each["last_modified"].timestamp() <= cutoff
            ]:
                yield old


def _key(file: Path) -> str:
    return f"{_PACKS}/{file.name}"


@contextmanager
def _explained() -> Iterator[None]:
    """Turns any failure of the bucket into `Outage`."""
    try:
        yield
    except (BaseError, OSError) as failure:
        raise Outage(AWAY) from failure
