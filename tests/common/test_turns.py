import asyncio

from artifacts_server.common import threads


def test_requests_wait_until_a_thread_ends_the_last_turn(monkeypatch):
    monkeypatch.setattr(threads, "LONGEST_TURN_SECONDS", 3600)

    async def run():
        shared = threads.WriterPriority()
        for _ in range(2):
            first, second = shared.begin(), shared.begin()
            waiting = [asyncio.create_task(shared.give_way()) for _ in range(2)]
            for _ in range(2):
                await asyncio.to_thread(first)
            assert not any(each.done() for each in waiting)
            await asyncio.to_thread(second)
            await asyncio.gather(*waiting, shared.give_way())

    asyncio.run(run())


def test_a_turn_that_never_ends_holds_nobody_up_for_long():
    async def run():
        shared = threads.WriterPriority()
        shared.begin()
        await shared.give_way()
        later = asyncio.create_task(shared.give_way())
        await asyncio.sleep(0)
        assert later.done()

    asyncio.run(run())
