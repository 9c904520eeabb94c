"""Stands for one relay in the claim loop: tells the plan its state, and claims what the plan orders."""

from time import monotonic

from mailer.policy.health import RelayHealth
from mailer.policy.lines import QueueOrder
from mailer.policy.plan import Order, RelayState, is_paused
from mailer.policy.routing import Routes
from mailer.store import claims
from mailer.store.database import Database
from mailer.worker.group_commit import GroupCommit
from mailer.worker.relay.pool import Pool
from mailer.worker.relay.rate_limits import RateLimits
from mailer.worker.relay.recorder import Recorder


class Feeder:
    def __init__(
        self,
        name: str,
        pool: Pool,
        health: RelayHealth,
        rates: RateLimits,
        recorder: Recorder,
        commits: GroupCommit,
        database: Database,
    ) -> None:
        self.name = name
        self.pool = pool
        self._health = health
        self._rates = rates
        self._recorder = recorder
        self._commits = commits
        self._database = database
        self._queue_order = QueueOrder()
        self._claims_made = 0

    @property
    def is_in_trouble(self) -> bool:
        return bool(self._health.troubles)

    def wants_mail(self, now: float) -> bool:
        return self.pool.room(now) > 0 or self.pool.must_connect(now) or self.pool.is_clogged(now)

    def state(self, now: float) -> RelayState:
        room, in_hand = self.pool.room(now), list(self.pool.in_hand())
        return RelayState(
            self.name,
            self._health,
            self._queue_order,
            room,
            in_hand=len(in_hand),
            has_one_alone=any(claim.is_alone for claim in in_hand),
            is_down=self.pool.is_down,
            must_connect=not room and self.pool.must_connect(now),
            is_clogged=self.pool.is_clogged(now),
            opens_at=self._rates.opens_at,
            used_up=self._rates.used_up,
            claims_made=self._claims_made,
        )

    async def tidy(self) -> None:
        self.pool.give_back_surplus()
        self.pool.call_when_there_is_room()
        self._rates.forget_old(monotonic())
        await self._rates.refund(self._database)

    def follow(self, survey: claims.Survey, routes: Routes, *, is_full: bool, was_resumed: bool) -> None:
        """Acts on what a survey shows besides the mail to claim."""
        now = monotonic()
        if survey.paused:
            self.pool.withdraw(lambda claim: is_paused(survey.paused, self.name, claim.queue))
        if was_resumed:
            self._health.troubles.resume(now)
            self.pool.resume()
        if is_full and self._health.troubles:
            waiting = (line for line in survey.lines if line.lane or line.due_in <= 0)
            lanes = {line.lane for line in waiting if self.name in routes.relays_for(line.queue)}
            self._recorder.forget_idle_troubles(lanes)

    async def claim(self, order: Order) -> claims.Claimed:
        request = claims.Request(
            worker=self._commits.journal.worker,
            beat=self._commits.journal.beat,
            relay=self.name,
            lease_seconds=self._commits.lease_seconds,
            lines=order.lines,
            most=order.most,
            most_per_queue=order.most_per_queue,
            stopped=dict.fromkeys(order.stopped),
            newest_first=order.newest_first,
            unrefused_only=order.unrefused_only,
            small_only=self.pool.waits_for_memory,
        )
        asked_at = monotonic()
        claimed = await claims.claim(self._database, request)
        self._claims_made += 1
        for claim in claimed.claims:
            claim.is_alone = order.alone
        self._commits.keep(claimed.claims, self.name, asked_at)
        self._rates.heard(claimed.claims, claimed.waits)
        self._queue_order.served(claim.queue for claim in claimed.claims)
        self.pool.add(self._recorder.claimed(order.turn, claimed))
        return claimed
