"""The attempts that have waited seconds for a reply. Each counts as stalled until it ends."""

from collections.abc import Iterable

from mailer.policy.health import RelayHealth
from mailer.worker.relay.attempt import Attempt
from mailer.worker.relay.connection import RelayConnection
from mailer.worker.relay.recorder import Recorder


class Stalls:
    def __init__(self, health: RelayHealth, recorder: Recorder) -> None:
        self._health = health
        self._recorder = recorder
        self._since: dict[Attempt, float] = {}

    def __len__(self) -> int:
        return len(self._since)

    def __contains__(self, attempt: Attempt) -> bool:
        return attempt in self._since

    def to_drop(self, connections: Iterable[RelayConnection], now: float) -> RelayConnection | None:
        """One that has stalled before its mark."""
        for connection in connections:
            if connection.can_be_dropped and (attempt := connection.attempts[0]) in self._since:
                # A message is given longer each time that it was dropped, so it gets through in the end.
                grace = self._health.stall_seconds * (2 ** min(attempt.claim.waits, 16) - 1)
                if now - self._since[attempt] >= grace:
                    return connection
        return None

    def notice(self, connections: Iterable[RelayConnection], now: float) -> None:
        patience = self._health.stall_seconds
        for connection in connections:
            if connection.silent_seconds >= patience:
                connection.give_up_following()
                if (attempt := connection.attempts[0]) not in self._since:
                    self._since[attempt] = now
                    self._recorder.stalled(attempt)

    def ended(self, attempt: Attempt) -> None:
        self._since.pop(attempt, None)
