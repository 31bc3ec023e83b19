"""What every catalog and every pack store must do. `make test-cluster` adds the cluster's."""

import asyncio
import random
import shutil
import threading
from contextlib import ExitStack, closing

import pytest

from artifacts_server.server.features.examples.sql import shapes
from artifacts_server.server.features.text_search import index_store, run_texts, search_terms
from artifacts_server.server.features.text_search.index_process import open_index
from artifacts_server.server.kernel.catalog import events, namespaces, refs
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import ROWS_AT_ONCE, NotReady
from artifacts_server.server.kernel.git.objects import ZERO_ID, GitObject, Kind
from artifacts_server.server.kernel.git.pack_reader import PackReader
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import open_storage

ON_SERVICES = [pytest.param(name, marks=pytest.mark.deployment) for name in ("postgres+s3", "postgres+file")]


@pytest.fixture(params=["sqlite+folder", *ON_SERVICES])
def storage(request, tmp_path, monkeypatch):
    if request.param.startswith("postgres"):
        for name, value in request.getfixturevalue("services").new_cluster().items():
            monkeypatch.setenv(name, value)
    if request.param.endswith("file"):
        monkeypatch.setenv("ARTIFACTS_BUCKET_URL", (tmp_path / "bucket").as_uri())
    with ExitStack() as opened:
        yield open_storage(Settings(data=tmp_path / "data"), opened, [index_store.prepare_file])


def add(name):
    return lambda tx: tx.insert_all("namespaces", [namespaces.Namespace(name, "us", 0, 0, 0)])


def names(tx):
    return [each.name for each in namespaces.page(tx, "", 0, 100)]


@pytest.mark.parametrize("fault", [lambda _: 1 / 0, add("BEFORE")], ids=["in Python", "in SQL"])
def test_a_write_that_fails_halfway_leaves_nothing_and_fails_no_other(storage, fault):
    called = []

    def fails(tx):
        add("undone")(tx)
        tx.after_commit(lambda: called.append("never"))
        fault(tx)

    async def run():
        writes = map(storage.catalog.write, (add("before"), fails, add("later")))
        return await asyncio.gather(*writes, return_exceptions=True), await storage.catalog.read(names)

    outcomes, stored = asyncio.run(run())
    assert ([bool(each) for each in outcomes], stored, called) == (
        [False, True, False],
        ["before", "later"],
        [],
    )


def test_a_read_sees_one_moment(storage):
    begun, written = threading.Event(), threading.Event()

    def twice(tx):
        first = names(tx)
        begun.set()
        written.wait(30)
        return first, names(tx)

    async def run():
        reading = asyncio.create_task(storage.catalog.read(twice))
        await asyncio.to_thread(begun.wait, 30)
        await storage.catalog.write(add("new"))
        written.set()
        return await reading, await storage.catalog.read(names)

    assert asyncio.run(run()) == (([], []), ["new"])


def test_names_ignore_case_and_refs_are_bytes_in_order(storage):
    ordered = [b"refs/heads/B", b"refs/heads/a-b", b"refs/heads/ab", b"refs/heads/\xff"]

    def write(tx):
        for name in ("b", "Ab", "a_b", "a-b"):
            add(name)(tx)
        refs.save(tx, {("r", name): RefUpdate(name, ZERO_ID, "1" * 40) for name in ordered[::-1]})
        return (
            names(tx),
            namespaces.get(tx, "aB").name,
            {key: found.name for key, found in namespaces.by_names(tx, ["aB", "c"]).items()},
            [each.name for each in refs.under(tx, "r")],
        )

    assert asyncio.run(storage.catalog.write(write)) == (
        ["a-b", "a_b", "Ab", "b"],
        "Ab",
        {"ab": "Ab"},
        ordered,
    )


def test_the_end_of_the_event_log_never_moves_back(storage):
    def write(tx):
        events.add(tx, [events.Event(0, "demo", None, "a", "created", 0, "admin", {"text": "\0?%"})])
        [event] = events.page(tx, Selection("DEMO"), ["created"], 0, 10)
        events.remove_of_namespace(tx, "demo")
        return event.details, event.seq == events.newest(tx)

    assert asyncio.run(storage.catalog.write(write)) == ({"text": "\0?%"}, True)


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("LAMP", True),
        ("counted the", True),
        ("lamps.get", True),
        ("cafe", True),
        ("x42", True),
        ("get.lamps", False),
        ("lamp zebra", False),
    ],
)
def test_text_search(storage, tmp_path, words, found):
    terms, _ = search_terms.of_texts(["Counting the lamps.get({id: x42}) at /the/Café"])
    with closing(open_index(Settings(data=tmp_path / "data"))) as index, index.locked_write() as tx:
        run_texts.add(tx, {1: " ".join(terms)})
    asked = search_terms.of_query(words)
    assert bool(asyncio.run(storage.catalog.read(lambda tx: tx.rows(*run_texts.holding(tx, asked))))) == found


@pytest.mark.parametrize("count", [0, 1, 3, 64, ROWS_AT_ONCE + 1])
def test_a_set_of_rows_is_written_and_found_whatever_its_size(storage, count):
    texts = {f"{number}?%" for number in range(count)}

    def write(tx):
        shapes.ensure(tx, texts)
        shapes.ensure(tx, texts)
        return tx.rows_given(
            [*zip(texts)], "SELECT text FROM given CROSS JOIN shapes ON text = column1 WHERE TRUE"
        )

    assert sorted(asyncio.run(storage.catalog.write(write))) == sorted(zip(texts))


def test_work_that_is_not_ready_is_undone_and_run_again(storage):
    prepared = []

    def write(tx):
        add(f"try{len(prepared)}")(tx)
        if not prepared:
            raise NotReady(lambda: prepared.append(True))
        return names(tx)

    assert asyncio.run(storage.catalog.write(write)) == ["try1"]


def test_a_lock_is_held_by_one_and_freed_by_one_that_is_cancelled(storage):
    async def run():
        order = []

        async def hold(name, seconds):
            async with storage.catalog.locks.hold("key"):
                order.append(name)
                await asyncio.sleep(seconds)

        first = asyncio.create_task(hold("first", 600))
        second = asyncio.create_task(hold("second", 0))
        while not order:
            await asyncio.sleep(0.01)
        assert await storage.catalog.write(
            lambda tx: storage.catalog.locked_among(tx, ["key", "another"])
        ) == {"key"}
        order.append("cancelled")
        first.cancel()
        await second
        return order

    assert asyncio.run(run()) == ["first", "cancelled", "second"]


def test_a_pack_is_stored_read_listed_and_discarded(storage, tmp_path):
    store, blob = storage.packs, GitObject(Kind.BLOB, random.Random(0).randbytes(20 << 20))
    assert store.instance() and not store.holds_packs()
    (source := PackFiles(tmp_path / "new.pack")).write([PackedObject.from_object(blob)])
    stored, again = store.put(source), store.put(source)
    assert (stored.size, stored.objects) == (source.pack.stat().st_size, 1) and stored.file != again.file
    shutil.rmtree(storage.folder.temporary)

    def read(_):
        with closing(PackReader(*store.open_all([stored.file]))) as reader:
            return reader.read(blob.id)

    assert asyncio.run(storage.catalog.read(read)) == blob
    assert (list(store.older_than(300)), set().union(*store.older_than(-300))) == (
        [],
        {stored.file, again.file},
    )
    for name in (stored.file, again.file, again.file):
        store.discard(name)
    assert not store.holds_packs()


class Fatal(BaseException):
    pass


def raising(failure):
    def fail(*_):
        raise failure

    return fail


@pytest.mark.parametrize(
    "failure", [ZeroDivisionError, StopIteration, Fatal, SystemExit, asyncio.CancelledError]
)
def test_no_exception_wedges_the_writer(storage, failure):
    catalog, called = storage.catalog, []

    def with_callbacks(tx):
        add("kept")(tx)
        tx.after_commit(raising(ZeroDivisionError))
        tx.after_commit(lambda: called.append("later callback"))
        tx.notify("topic")

    async def run():
        catalog.listen("topic", raising(ZeroDivisionError))
        catalog.listen("topic", lambda: called.append("listener"))
        with pytest.raises((ZeroDivisionError, RuntimeError)):
            await catalog.write(lambda tx: (add("undone")(tx), raising(failure)()))
        await catalog.write(with_callbacks)
        await catalog.write(add("later"))
        return await catalog.read(names)

    assert asyncio.run(asyncio.wait_for(run(), 30)) == ["kept", "later"]
    assert called == ["later callback", "listener"]
