import asyncio

from artifacts_server.common.lockstep import GROUP_SIZE, Lockstep


def work(name, steps, log, failure=None):
    for step in range(steps):
        log.append(f"{name}{step}")
        yield
    if failure:
        raise failure
    return name


def test_steps_alternate_and_each_caller_gets_its_own_outcome():
    async def run():
        lockstep, log, failure = Lockstep(), [], ValueError()
        jobs = [work("a", 3, log), work("b", 1, log, failure), work("c", 2, log), work("d", 2, log)]
        *staying, leaving = map(lockstep.run, jobs)
        leaving.cancel()
        assert await asyncio.gather(*staying, return_exceptions=True) == ["a", failure, "c"]
        assert log == ["a0", "b0", "c0", "a1", "c1", "a2"]

    asyncio.run(run())


def test_a_crowd_is_worked_through_in_groups():
    async def run():
        lockstep, log, names = Lockstep(), [], [f"{number}:" for number in range(GROUP_SIZE * 2 + 1)]
        for _ in range(2):
            assert await asyncio.gather(*(lockstep.run(work(name, 2, log)) for name in names)) == names
        assert log[GROUP_SIZE] == "0:1"

    asyncio.run(run())
