"""One relay's and its queues' rate limits, as this worker last heard. The database keeps the count."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from time import monotonic

from mailer.policy.stored import Stored
from mailer.store import limits
from mailer.store.claims import Claim, Wait
from mailer.store.database import Database
from mailer.store.overview import Holdup
from mailer.worker.reporter import Reporter

# At a fast pace, permits are left to gather, within the pace's slack, so that a claim gets several.
_SHORTEST_WAIT = 0.01
# Seconds' worth of permits that may wait for a connection. After a stall they are used in a burst.
_AHEAD = 0.01
# A longer wait than any pace causes: a quota is used up.
_QUOTA_WAIT = 65.0
# Another worker may give permits back.
_ASK_AGAIN = 5.0


class RateLimits:
    def __init__(self, relay: str, reporter: Reporter) -> None:
        self._reporter = reporter
        self._name = relay
        self._counted: set[str | None] = set()  # Queues whose mail is counted; None for all.
        self.opens_at: dict[str | None, float] = {}  # By queue; None for the relay.
        self.used_up: dict[str | None, Holdup] = {}
        self._refused_at: dict[str | None, float] = {}
        self._unused: Counter[str] = Counter()  # Recipients, by queue.
        self.is_paced = False
        self.ahead = 0  # How many may be claimed before a connection is idle: none below 100 a second.

    def follow(self, stored: Stored) -> None:
        own = [rate for rate in stored.rates if (rate.kind, rate.name) == ("relay", self._name)]
        self._counted = {rate.name for rate in stored.rates if rate.kind == "queue" and rate.counted}
        self._counted |= {None for rate in own if rate.counted}
        paces = [rate.recipients / rate.seconds for rate in own if rate.paced]
        self.is_paced = bool(paces)
        self.ahead = int(_AHEAD * min(paces, default=0))

    def forget_old(self, now: float) -> None:
        self.opens_at = {key: at for key, at in self.opens_at.items() if at > now}
        recent = now - 2 * _ASK_AGAIN  # For the others, no mail is waiting any more.
        self.used_up = {key: why for key, why in self.used_up.items() if self._refused_at[key] > recent}

    def heard(self, claims: list[Claim], waits: list[Wait]) -> None:
        for claim in claims if self.used_up else ():
            self.used_up.pop(None, None)
            self.used_up.pop(claim.queue, None)
        for queue, wait in waits:
            if wait > _QUOTA_WAIT:
                self._note_used_up(queue, wait)
                wait = _ASK_AGAIN
            self.opens_at[queue] = monotonic() + max(wait, _SHORTEST_WAIT)

    def not_used(self, claim: Claim, *, tried: int = 0) -> None:
        if None in self._counted or claim.queue in self._counted:
            self._unused[claim.queue] += max(len(claim.slots[: claim.batch_size]) - tried, 0)

    async def refund(self, database: Database) -> None:
        # Taken out first: a refund that may have landed is never repeated.
        unused, self._unused = self._unused, Counter()
        if unused:
            await limits.refund(database, self._name, unused)

    def _note_used_up(self, queue: str | None, wait: float) -> None:
        self._refused_at[queue] = monotonic()
        if queue not in self.used_up:
            now = datetime.now(UTC)
            cause = (
                f"the rate limit of queue {queue} is used up"
                if queue
                else "the relay's rate limit is used up"
            )
            resumes = f"more can go at {now + timedelta(seconds=wait):%Y-%m-%d %H:%M} UTC"
            self.used_up[queue] = Holdup(self._name, None, cause, resumes, now, is_quota=True)
            self._reporter.quota_used_up(self._name, queue, cause, wait)
