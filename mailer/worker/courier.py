"""One relay's connections, and the mail that is claimed for them."""

import asyncio
from collections.abc import Callable
from time import monotonic
from uuid import UUID

from mailer.config import Relay
from mailer.policy.health import EVERYONE
from mailer.policy.outcome import Answer, Outcome
from mailer.smtp.connecting import Connector, NotConnected
from mailer.smtp.conversation import Offers
from mailer.store.claims import Claim
from mailer.worker.attempt import Attempt
from mailer.worker.permits import Permits
from mailer.worker.session import Session
from mailer.worker.share import Share
from mailer.worker.shared import Shared
from mailer.worker.standing import Standing
from mailer.worker.tray import Tray

_CLAIM_AHEAD = 1.0  # While throttled, claim nothing that would wait longer than this.


class Courier:
    def __init__(self, name: str, settings: Relay, shared: Shared) -> None:
        self.name = name
        self.settings = settings
        self.shared = shared
        self.standing = Standing(name, shared)
        self._gate, self._pace = self.standing.gate, self.standing.pace
        self.permits = Permits(name, shared.reports)
        self.share = Share(
            name, settings, shared, lambda: len(self._connections), self._share_changed, self._share_lapsed
        )
        self.stopping = False
        self.composed: dict[UUID, tuple[Offers, Attempt]] = {}  # Of the mail in the tray, by token.
        self._connector = Connector(name, settings)
        self._tray = Tray()
        self._connections: dict[asyncio.Task[None], Session | None] = {}  # None while it is being opened.
        self._opening = 0
        self._retiring: set[Session | None] = set()
        self._idle: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._dispatcher_is_waiting = False
        shared.memory.on_release.append(self._stir)
        shared.stored.on_change += [self.permits.follow, self.share.follow]

    @property
    def live(self) -> int:
        return len(self._connections) - self._opening

    # For the dispatcher.

    def appetite(self) -> int:
        """How many messages to claim now. After a 0, the dispatcher is woken when that changes."""
        self._give_back(self._tray.surplus(self._free_connections()))
        paced_out = self._pace.next_start > monotonic() + _CLAIM_AHEAD
        room = 0 if self._gate.down or paced_out else self._room()
        self._dispatcher_is_waiting = room == 0
        return room

    @property
    def must_connect_ahead(self) -> bool:
        """Under a limit, mail is claimed only once it has a connection to go on."""
        if self._gate.down or self._idle or self._opening:
            return False
        return self.share.allowed == 0 or (self.permits.is_paced and self._may_open())

    def connect_ahead(self) -> None:
        self.share.want()
        if self.permits.is_paced and self._may_open() and not self.stopping:
            self._open()

    def too_large_for_now(self) -> int:
        """Claims that wait for memory. They leave their connections free, for small mail."""
        memory = self.shared.memory
        return sum(not memory.fits(claim) for claim in self._tray) if memory.in_use else 0

    def add(self, claims: list[Claim], *, probe: bool) -> None:
        wanted = []
        for claim in claims:  # A hold may have begun while they were being claimed.
            if (
                self.stopping
                or self._gate.down
                or (self.standing.senders.is_held(claim.sender) and not probe)
            ):
                self.give_back(claim)
            else:
                wanted.append(claim)
        if wanted:
            self._tray.add(wanted)
            self._stir()

    def withdraw(self, unwanted: Callable[[Claim], bool]) -> None:
        self._give_back(self._tray.take_out(unwanted))

    # For sessions.

    def keeps(self, session: Session) -> bool:
        """Whether a connection is to carry more mail."""
        worn_out = session.carried >= self.settings.messages_per_connection
        if worn_out or self.stopping or len(self._connections) - len(self._retiring) > self.share.allowed:
            self._retiring.add(session)
        return session not in self._retiring

    def give_back(self, claim: Claim) -> None:
        self.shared.ledger.give_back(claim)
        self.permits.not_used(claim)
        self.composed.pop(claim.token, None)

    async def wait_for_mail(self, session: Session, ended: asyncio.Future[None]) -> Claim | None:
        give_up_at = monotonic() + self.settings.idle_seconds
        while self.keeps(session) and not ended.done():
            if claim := self._ready():
                # Mail that met a spent connection goes on a new one: this one may be as old.
                return None if claim.reconnects and session.carried else self._take(claim)
            if (patience := give_up_at - monotonic()) <= 0:
                break
            woken = asyncio.get_running_loop().create_future()
            self._idle.append(woken)
            try:
                self._stir()
                await asyncio.wait([woken, ended], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._idle.remove(woken)
        return None

    def take_to_pipeline(self) -> Claim | None:
        """Mail goes behind a dot, whose reply may take minutes, only if no other connection is free."""
        claim = self._ready() if len(self._tray) > len(self._idle) + self._opening else None
        return self._take(claim) if claim and claim.row and not claim.reconnects else None

    def next_to_compose(self) -> Claim | None:
        return self._tray.first(lambda claim: claim.row is not None and claim.token not in self.composed)

    def learn(self, attempt: Attempt, answers: dict[int, Answer], outcome: Outcome) -> None:
        self.shared.reports.attempt(self.name, attempt.claim, outcome, monotonic() - attempt.started_at)
        if held := self.standing.learn(attempt, answers, outcome):
            self.withdraw(lambda claim: held in (claim.sender, EVERYONE))

    # For shutting down.

    def stop(self) -> list[asyncio.Task[None]]:
        """Ends everything short of a mark, and returns the connections to wait for."""
        self.stopping = True
        self.withdraw(lambda _: True)
        self._wake(len(self._idle))
        for task, session in self._connections.items():
            if session is None or session.can_be_dropped:
                task.cancel()
        return list(self._connections)

    def _may_open(self) -> bool:
        return len(self._connections) < self.share.allowed and self._gate.may_open(
            self.live, self._opening, monotonic()
        )

    def _free_connections(self) -> int:
        unopened = max(self.share.allowed - len(self._connections), 0)
        free = len(self._idle) + self._opening
        free += unopened if self._gate.next_probe is None else self._may_open()
        return (min(free, 1) if self._pace.gap else free) + self.too_large_for_now()

    def _room(self) -> int:
        room = self._tray.room(self._free_connections()) if self.share.allowed else 0
        if not self.permits.is_paced:
            return room
        ahead = self.permits.ahead if self.live and len(self._tray) <= self.permits.ahead // 2 else 0
        return min(room, max(len(self._idle) + ahead + self.too_large_for_now() - len(self._tray), 0))

    def _share_changed(self) -> None:
        if self._gate.down:
            self.share.want()  # To probe with.
        if not self.share.allowed:
            self.withdraw(lambda _: True)
        self._wake(max(len(self._connections) - self.share.allowed, 0))
        self._stir()

    def _share_lapsed(self) -> None:
        self.withdraw(lambda _: True)
        for task, session in self._connections.items():
            if session is None:  # Not before its first step, or it would never clean up after itself.
                asyncio.get_running_loop().call_soon(task.cancel)
            elif not session.awaits_final_reply:
                task.cancel()

    def _open(self) -> None:
        self._opening += 1
        self._connections[self.shared.tasks.start(f"relay {self.name}", self._connect_and_carry())] = None

    def _ready(self) -> Claim | None:
        while monotonic() >= self._pace.next_start and (claim := self._tray.first(self.shared.memory.fits)):
            if self.shared.ledger.holds(claim.token):
                return claim
            self.withdraw(lambda waiting: not self.shared.ledger.holds(waiting.token))
        return None

    def _take(self, claim: Claim) -> Claim:
        self._tray.take(claim)
        self.shared.memory.use(claim)
        self._pace.started(monotonic())
        if self._pace.gap:
            self._stir()
        self._ask_for_more()
        return claim

    def _ask_for_more(self) -> None:
        if self._dispatcher_is_waiting and (self._room() or self.permits.is_paced):
            self._dispatcher_is_waiting = False
            self.shared.look_again.set()

    def _give_back(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.give_back(claim)

    def _wake(self, count: int) -> None:
        # The last used first, so that connections that are not needed grow idle and close.
        for woken in self._idle[::-1][:count]:
            if not woken.done():
                woken.set_result(None)

    def _stir(self) -> None:
        """Finds connections for the waiting mail, and probes a relay that is down."""
        if self.stopping:
            return
        now = monotonic()
        ready = 0 if not self._ready() else 1 if self._pace.gap else len(self._tray)
        self._wake(ready)
        for _ in range(max(ready - len(self._idle), bool(self._gate.down)) - self._opening):
            if not self._may_open():
                break
            self._open()
        self._ask_for_more()

        if self._timer:
            self._timer.cancel()
        if later := [at - now for at in (self._pace.next_start, self._gate.next_probe or 0) if at > now]:
            self._timer = asyncio.get_running_loop().call_later(max(min(later), 0.001), self._stir)

    async def _connect_and_carry(self) -> None:
        task = asyncio.current_task()
        assert task
        try:
            try:
                conversation = await self._connector.open()
            finally:
                self._opening -= 1
            session = self._connections[task] = Session(self, conversation)
            self.standing.connected(self.live)
            asyncio.get_running_loop().call_soon(self._stir)
            await session.run()
        except NotConnected as failure:
            self.standing.not_connected(failure, self.live - 1, self._opening)
            self.withdraw(lambda _: self._gate.down)
        finally:
            self._retiring.discard(self._connections.pop(task))
            self._stir()
