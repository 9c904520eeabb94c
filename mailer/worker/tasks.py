"""Running tasks so that none can die unnoticed.

A TaskGroup would cancel the others at once, and lose the replies that they are waiting for.
"""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable
from typing import Any


class Tasks:
    def __init__(self, on_death: Callable[[BaseException], None]) -> None:
        self._on_death = on_death
        self._running: set[asyncio.Task[None]] = set()

    def start(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    async def cancel_all(self) -> None:
        await cancel(self._running)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_death(error)


async def cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    if cancelled := [task for task in list(tasks) if task.cancel()]:
        await asyncio.wait(cancelled)


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def until_any(*events: asyncio.Event, timeout: float | None = None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


async def until_done(work: asyncio.Future[Any], *events: asyncio.Event, timeout: float | None = None) -> None:
    done = asyncio.Event()
    work.add_done_callback(lambda _: done.set())
    await until_any(done, *events, timeout=timeout)
