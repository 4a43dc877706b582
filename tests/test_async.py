"""A stream under asyncio."""

import asyncio

import numpy as np
import pytest

from cwatr.robotics import Stream

BLACK = np.zeros((48, 64, 3), np.uint8)  # which needs no model run


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


def test_async_for_survives_a_timeout_and_ends_with_the_stream(captioner):
    async def main():
        stamps = []
        async with Stream(captioner) as stream:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(stream), 0.01)
            stream.submit(BLACK, 0)
            async for update in stream:
                stamps.append(update.stamp)
                stream.submit(BLACK, len(stamps)) if len(stamps) < 3 else await stream.aclose()
        return stamps

    assert run(main()) == [0, 1, 2]


@pytest.mark.parametrize("blocks", [False, True], ids=["async for", "wait"])
def test_an_async_callback_gets_each_update_in_order_on_the_callers_loop(captioner, blocks, caplog):
    seen = []

    async def callback(update):
        await asyncio.sleep(0.03 - update.stamp / 100)
        seen.append((update.stamp, asyncio.get_running_loop()))
        raise KeyError

    async def main(stream):
        async with stream:
            for stamp in range(3):
                stream.submit(BLACK, stamp)
                stream.wait() if blocks else await anext(stream)
        assert seen == [(stamp, asyncio.get_running_loop()) for stamp in range(3)]

    run(main(Stream(captioner, callback)))
    assert caplog.text.count("callback failed") == 3


def test_an_async_callback_without_a_loop_and_one_that_closes(captioner):
    stamps = []

    async def callback(update):
        await stream.aclose()
        stamps.append(update.stamp)

    with Stream(captioner, callback) as stream:
        stream.submit(BLACK, "no loop")

    async def main():
        stream.submit(BLACK, "loop")
        async for _ in stream:
            pass
        await stream.aclose()

    stream = Stream(captioner, callback)
    run(main())
    assert stamps == ["no loop", "loop"]
