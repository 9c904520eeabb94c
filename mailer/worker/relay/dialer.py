"""Opens one relay's connections, and learns from each success or failure how many it will have."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from mailer.policy.connections import ConnectionLimit
from mailer.policy.replies import Meaning, Rule, Stage, judge
from mailer.smtp.connecting import Connector, NotConnected
from mailer.smtp.conversation import Conversation
from mailer.worker.reporter import Reporter


class Down(NamedTuple):
    """Why no connection can be had."""

    cause: str
    detail: str
    since: float


class Dialer:
    def __init__(
        self,
        name: str,
        connector: Connector,
        limit: ConnectionLimit,
        rules: Sequence[Rule],
        reporter: Reporter,
        wake: asyncio.Event,
    ) -> None:
        self.name = name
        self.down: Down | None = None
        self._connector = connector
        self._limit = limit
        self._rules = rules
        self._reporter = reporter
        self._wake = wake

    async def open(self, others: Callable[[], tuple[int, int]]) -> Conversation | None:
        """`others` counts the other connections that are live, and those that are being opened."""
        try:
            conversation = await self._connector.open()
        except NotConnected as failure:
            self._failed(failure, *others())
            return None
        self._limit.opened(others()[0] + 1, monotonic())
        if self.down:
            self.down = None
            self._reporter.relay_up(self.name)
            self._wake.set()
        return conversation

    def _failed(self, failure: NotConnected, live: int, opening: int) -> None:
        verdict = failure.reply and judge(failure.stage, failure.reply, self._rules)
        throttle = verdict.cause if verdict and verdict.meaning is Meaning.THROTTLE else None
        cause, now = throttle or failure.cause, monotonic()
        self._limit.not_opened(live, opening, now, bad_login=failure.stage is Stage.AUTH and not throttle)
        self._reporter.not_connected(self.name, cause, failure.detail)
        if self._limit.is_down:
            if not self.down:
                self._reporter.relay_down(self.name, cause, failure.detail)
                self._wake.set()
            self.down = Down(cause, failure.detail, self.down.since if self.down else now)
