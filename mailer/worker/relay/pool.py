"""One relay's connections, and the handing of claimed mail to them."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import islice
from time import monotonic

from mailer.config import Relay
from mailer.policy.connections import ConnectionLimit
from mailer.policy.health import RelayHealth
from mailer.policy.outcome import Answer, Fate
from mailer.policy.replies import Meaning
from mailer.policy.reply_rules import BUSY
from mailer.store.claims import Claim
from mailer.worker.group_commit import GroupCommit
from mailer.worker.relay.attempt import Attempt
from mailer.worker.relay.connection import RelayConnection
from mailer.worker.relay.connection_share import ConnectionShare
from mailer.worker.relay.dialer import Dialer
from mailer.worker.relay.memory import MemoryBudget
from mailer.worker.relay.prefetch import Prefetch
from mailer.worker.relay.preparer import Preparer
from mailer.worker.relay.rate_limits import RateLimits
from mailer.worker.relay.recorder import Recorder
from mailer.worker.relay.stalls import Stalls
from mailer.worker.tasks import Tasks


class Pool:
    def __init__(
        self,
        settings: Relay,
        dialer: Dialer,
        limit: ConnectionLimit,
        share: ConnectionShare,
        rates: RateLimits,
        health: RelayHealth,
        preparer: Preparer,
        recorder: Recorder,
        memory: MemoryBudget,
        commits: GroupCommit,
        tasks: Tasks,
        wake: asyncio.Event,
    ) -> None:
        self.is_stopping = False
        self._settings = settings
        self._dialer = dialer
        self._limit = limit
        self._share = share
        self._rates = rates
        self._health = health
        self._preparer = preparer
        self._recorder = recorder
        self._memory = memory
        self._commits = commits
        self._tasks = tasks
        self._wake_claim_loop = wake.set
        self._prefetch = Prefetch(self._give_back)
        self._connections: dict[asyncio.Task[None], RelayConnection | None] = {}  # None while it is opened.
        self._opening = self._retiring = 0
        self._idle: dict[RelayConnection, asyncio.Future[None]] = {}
        self._stalls = Stalls(health, recorder)
        self._is_awaited = False
        memory.on_release.append(self._stir)
        share.attach(lambda: len(self._connections), self._share_changed, self._share_lapsed)

    # Questions for the plan.

    @property
    def live(self) -> int:
        return len(self._connections) - self._opening

    @property
    def is_down(self) -> bool:
        return self._limit.is_down

    @property
    def waits_for_memory(self) -> bool:
        return self._too_large_for_now() > 0

    def in_hand(self) -> Iterator[Claim]:
        """Claimed and not yet answered, leaving out what has stalled."""
        yield from self._prefetch
        for connection in self._open_connections():
            yield from (attempt.claim for attempt in connection.attempts if attempt not in self._stalls)

    def room(self, now: float) -> int:
        if self.is_down or self.is_stopping or not self._share.allowed:
            return 0
        room = self._prefetch.room(self._free_connections(now), now)
        if not self._rates.is_paced:
            return room
        waiting = len(self._prefetch)
        ahead = self._rates.ahead if self.live and waiting <= self._rates.ahead // 2 else 0
        return min(room, max(len(self._idle) + ahead + self._too_large_for_now() - waiting, 0))

    def must_connect(self, now: float) -> bool:
        if self.is_down or self._idle or self._opening:
            return False
        return self._share.allowed == 0 or (self._rates.is_paced and self._unopened(now) > 0)

    def is_clogged(self, now: float) -> bool:
        return self._droppable(now) is not None

    # What the plan orders.

    def add(self, claims: list[Claim]) -> None:
        if claims:
            self._prefetch.add(claims)
            if self.is_stopping or self.is_down:
                self.withdraw(lambda _: True)
            self._stir()

    def withdraw(self, unwanted: Callable[[Claim], bool]) -> None:
        self._prefetch.withdraw(unwanted)

    def give_back_surplus(self) -> None:
        now = monotonic()
        self._prefetch.give_back_surplus(self._free_connections(now), now)

    def call_when_there_is_room(self) -> None:
        """If there is none now, the claim loop is woken once there is."""
        self._is_awaited = self.room(monotonic()) == 0

    def connect_ahead(self) -> None:
        self._share.want()
        if self._rates.is_paced and self._unopened(monotonic()) and not self.is_stopping:
            self._open()

    def drop_a_stalled_connection(self) -> None:
        if connection := self._droppable(monotonic()):
            connection.drop()

    def resume(self) -> None:
        self._limit.resume(monotonic())
        self._stir()

    # For its connections.

    async def wait_for_mail(self, connection: RelayConnection, ended: asyncio.Future[None]) -> Claim | None:
        give_up_at = monotonic() + self._settings.idle_seconds
        while not ended.done():
            self.retire_if_surplus(connection)
            if connection.is_retiring:
                break
            if claim := self._next_claim():
                # Mail that met a spent connection goes on a new one: this one may be as old.
                return None if claim.reconnects and connection.carried else self._take(claim)
            if (patience := give_up_at - monotonic()) <= 0:
                break
            woken = self._idle[connection] = asyncio.get_running_loop().create_future()
            try:
                self._stir()
                await asyncio.wait([woken, ended], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            finally:
                del self._idle[connection]
        return None

    def take_to_pipeline(self) -> Claim | None:
        """Mail goes behind a dot, whose reply may take minutes, only if no other connection is free."""
        claim = self._next_claim() if len(self._prefetch) > len(self._idle) + self._opening else None
        is_ready = claim and self._preparer.has_all_for(claim) and not claim.reconnects
        return self._take(claim) if claim and is_ready else None

    def next_to_compose(self) -> Claim | None:
        return self._prefetch.first(self._preparer.can_compose_ahead)

    def retire_if_surplus(self, connection: RelayConnection) -> None:
        is_worn_out = connection.carried >= self._settings.messages_per_connection
        is_extra = len(self._connections) - self._retiring > self._allowed(monotonic())
        if is_worn_out or is_extra or self.is_stopping:
            self._retire(connection)

    def finish(self, attempt: Attempt, rest: Answer | None) -> set[Fate | Meaning]:
        self._release(attempt)
        answers = self._recorder.finished(attempt, rest)
        kinds = {answer.kind for answer in answers}
        if Fate.ACCEPTED in kinds and self._limit.accepted(len(self._connections), monotonic()):
            self._stir()
        if Meaning.THROTTLE in kinds and any(answer.cause == BUSY.cause for answer in answers):
            self._thin_out(attempt)
        self._withdraw_stopped()
        return kinds

    def abandon(self, attempt: Attempt) -> None:
        self._release(attempt)
        self._give_back(attempt.claim)

    # For the worker.

    async def watch(self, every: float) -> None:
        """Notices stalls, and that the time has come to try another connection."""
        while True:
            await asyncio.sleep(every)
            self._stalls.notice(self._open_connections(), monotonic())
            self._withdraw_stopped()
            self._stir()

    def stop(self) -> list[asyncio.Task[None]]:
        """Ends everything short of a mark, and returns the connections to wait for."""
        self.is_stopping = True
        self.withdraw(lambda _: True)
        self._wake_idle(len(self._idle))
        for task, connection in self._connections.items():
            if connection is None or connection.can_be_dropped:
                task.cancel()
        return list(self._connections)

    def _retire(self, connection: RelayConnection) -> None:
        self._retiring += not connection.is_retiring
        connection.is_retiring = True

    def _thin_out(self, refused: Attempt) -> None:
        """The relay says that there are too many connections."""
        # One domain that keeps saying so must not take connections from all other mail.
        if not refused.claim.turn or (self.live > 1 and all(claim.turn for claim in self.in_hand())):
            self._limit.crowded(self.live, refused.started_at, monotonic())
        for connection in self._idle:
            self._retire(connection)
        self._wake_idle(len(self._idle))

    def _allowed(self, now: float) -> int:
        return min(self._limit.allowed(len(self._stalls), now), self._share.allowed)

    def _unopened(self, now: float) -> int:
        return max(self._allowed(now) - len(self._connections), 0)

    def _free_connections(self, now: float) -> int:
        return len(self._idle) + self._opening + self._unopened(now) + self._too_large_for_now()

    def _too_large_for_now(self) -> int:
        """Claims that wait for memory. They leave their connections free, for small mail."""
        return sum(not self._memory.fits(claim) for claim in self._prefetch) if self._memory.in_use else 0

    def _droppable(self, now: float) -> RelayConnection | None:
        """A connection that has stalled before its mark, and keeps another from being opened."""
        if not self._stalls or self._free_connections(now):
            return None
        if self._allowed(now) - len(self._stalls) >= self._limit.allowed(0, now):
            return None
        return self._stalls.to_drop(self._open_connections(), now)

    def _open_connections(self) -> list[RelayConnection]:
        return [connection for connection in self._connections.values() if connection]

    def _withdraw_stopped(self) -> None:
        if senders := {scope.sender for scope in self._health.troubles.take_covered()}:
            now, anyone = monotonic(), "" in senders
            self.withdraw(lambda c: (anyone or c.sender in senders) and not self._health.admit(c, now))

    def _share_changed(self) -> None:
        if self.is_down:
            self._share.want()  # To probe with.
        if not self._share.allowed:
            self.withdraw(lambda _: True)
        self._wake_idle(max(len(self._connections) - self._share.allowed, 0))
        self._stir()

    def _share_lapsed(self) -> None:
        self.withdraw(lambda _: True)
        for task, connection in self._connections.items():
            if connection is None:  # Not before its first step, or it would never clean up after itself.
                asyncio.get_running_loop().call_soon(task.cancel)
            elif not connection.awaits_final_reply:
                task.cancel()

    def _next_claim(self) -> Claim | None:
        """On the way, it gives back claims whose lease has run out."""
        claim = self._prefetch.first(self._memory.fits)
        if claim and not self._commits.is_leased(claim.token):
            self.withdraw(lambda waiting: not self._commits.is_leased(waiting.token))
            return self._prefetch.first(self._memory.fits)
        return claim

    def _take(self, claim: Claim) -> Claim:
        self._prefetch.take(claim)
        self._memory.use(claim)
        self._call_for_mail()
        return claim

    def _release(self, attempt: Attempt) -> None:
        self._stalls.ended(attempt)
        self._memory.release(attempt.claim)

    def _give_back(self, claim: Claim) -> None:
        self._preparer.discard(claim)
        self._recorder.give_back(claim)

    def _call_for_mail(self) -> None:
        if self._is_awaited and (self._rates.is_paced or self.room(monotonic())):
            self._is_awaited = False
            self._wake_claim_loop()

    def _wake_idle(self, count: int) -> None:
        # The last used first, so that connections that are not needed grow idle and close.
        for woken in islice(reversed(self._idle.values()), count):
            if not woken.done():
                woken.set_result(None)

    def _stir(self) -> None:
        """Finds connections for the waiting mail, and probes a relay that is down."""
        if self.is_stopping:
            return
        ready = len(self._prefetch) if self._next_claim() else 0
        self._wake_idle(ready)
        wanted = max(ready - len(self._idle), self.is_down) - self._opening
        for _ in range(min(wanted, self._unopened(monotonic()))):
            self._open()
        self._call_for_mail()

    def _open(self) -> None:
        self._opening += 1
        self._connections[self._tasks.start(f"relay {self._dialer.name}", self._connect_and_carry())] = None

    async def _connect_and_carry(self) -> None:
        task = asyncio.current_task()
        assert task
        try:
            try:
                conversation = await self._dialer.open(lambda: (self.live, self._opening - 1))
            finally:
                self._opening -= 1
            if conversation:
                connection = RelayConnection(conversation, self, self._preparer, self._commits)
                self._connections[task] = connection
                asyncio.get_running_loop().call_soon(self._stir)
                await connection.run()
            elif self.is_down:
                self.withdraw(lambda _: True)
        finally:
            closed = self._connections.pop(task)
            self._retiring -= bool(closed and closed.is_retiring)
            if not self._connections and not self._prefetch:
                self._limit.all_closed()
            self._stir()
