"""Surveys the waiting mail, has it claimed for each courier with room, and sleeps until there may be more."""

import asyncio
from time import monotonic

from mailer.policy.routing import Routes
from mailer.policy.turns import Line
from mailer.store import claims
from mailer.store.database import DatabaseError
from mailer.worker.claimer import Claimer
from mailer.worker.courier import Courier
from mailer.worker.outage import Outage
from mailer.worker.router import Router
from mailer.worker.shared import Shared
from mailer.worker.tasks import wait_for

# Polling is what makes delivery certain; NOTIFY only makes it prompt.
_POLL = 1.0
_POLL_WITHOUT_NOTIFY = 0.2
# An INSERT that did not NOTIFY may be about to commit: look again soon, then less and less often.
_FIRST_GLANCE = 0.002
_LISTENER_CHECK = 10.0


class Dispatcher:
    def __init__(self, routes: Routes, couriers: list[Courier], shared: Shared) -> None:
        self.outage = Outage("claim", shared.alerts)
        self.drained = asyncio.Event()  # Set once all mail that can go now has gone.
        self.mail_is_held = False  # As of then.
        self._routes = routes
        self._claimers = {courier: Claimer(courier) for courier in couriers}
        self._shared = shared
        self._backlog = False  # The last claim got all that it asked for.
        self._fruitless: list[int] = []  # The heads of the lines, when a claim last got nothing from them.
        self._glance = _POLL
        self._stopping = False

    async def run(self) -> None:
        while not self._stopping:
            self._shared.look_again.clear()
            if pause := await self.outage.persist(self._look):
                await wait_for(self._shared.look_again, pause)

    async def listen(self) -> None:
        outage = Outage("listen", self._shared.alerts)

        def heard() -> None:
            outage.over()
            self._shared.look_again.set()

        # Through a pooler, LISTEN would hear nothing, and would stay behind on somebody else's connection.
        while not self._shared.database.is_pooled:
            try:
                await claims.listen(self._shared.database, heard, _LISTENER_CHECK)
            except DatabaseError as error:
                await outage.wait(error)

    def stop(self) -> None:
        """A claim that is under way is let finish: cancelled, it could commit and leave its mail leased."""
        self._stopping = True
        self._shared.look_again.set()

    async def _look(self) -> float:
        """One pass. Returns how long to sleep unless woken."""
        if self._stopping:
            return 0
        couriers = list(self._claimers)
        if all(courier.standing.is_held for courier in couriers):
            self._finish(held=True)
        nothing_in_hand = self._shared.ledger.empty.is_set()
        hungry = {courier: wanted for courier in couriers if (wanted := courier.appetite())}
        unconnected = [
            courier for courier in couriers if courier not in hungry and courier.must_connect_ahead
        ]
        for courier in couriers:
            courier.permits.reopen()
            await courier.permits.refund(self._shared.database)
        if not hungry and not unconnected and not nothing_in_hand:
            return _POLL

        survey = await self._survey(idle=bool(hungry or unconnected) and not self._backlog)
        for courier in couriers if survey.paused else ():
            courier.withdraw(lambda claim: survey.is_paused(courier.name, claim.queue))  # noqa: B023
        router = Router(self._routes, couriers, survey)
        lines = router.assign()
        due = {courier: [line for line in lines[courier] if line.due_in <= 0] for courier in couriers}
        for courier in unconnected:
            self._claimers[courier].call_for_connection(due[courier])
        # A hold that began meanwhile may have sent mail to a relay that was not asked.
        if await self._serve(hungry, due, router) or router.assign() != lines:
            return 0

        if (
            nothing_in_hand
            and not any(_will_send(c, lines[c], asked=c in hungry) for c in couriers)
            and not any(map(router.is_failing_over, survey.lines))
        ):
            self._finish(held=any(map(router.is_stranded, survey.lines)))
        now = monotonic()
        times = [line.due_in for courier in couriers for line in lines[courier]]
        times += [
            hold.next_probe - now for courier in hungry for hold in courier.standing.senders.holds.values()
        ]
        times += [max(at - now, 0.001) for courier in couriers for at in courier.permits.openings()]
        return max(min([self._glance, *(time for time in times if time > 0)]), 0.001)

    async def _survey(self, *, idle: bool) -> claims.Survey:
        listening = not self._shared.database.is_pooled
        survey = await claims.survey(self._shared.database, sleepy=idle and listening)
        poll = _POLL if listening and survey.notifies else _POLL_WITHOUT_NOTIFY
        self._glance = _FIRST_GLANCE if survey.stirred else min(self._glance * 2, poll)
        return survey

    async def _serve(
        self, hungry: dict[Courier, int], due: dict[Courier, list[Line]], router: Router
    ) -> bool:
        """Returns whether to look again at once."""
        was_backlog, self._backlog = self._backlog, False
        claimed = sum([await self._claimers[courier].probe(due[courier], router) for courier in hungry])
        for courier, wanted in hungry.items():
            count = await self._claimers[courier].fill(due[courier], wanted, router)
            self._backlog = self._backlog or count == wanted
            claimed += count
        # A claim that got nothing may still have cleared expired or held mail from the head of a line.
        before = self._fruitless
        self._fruitless = [] if claimed else [line.head for courier in hungry for line in due[courier]]
        return bool(claimed or was_backlog or (self._fruitless and self._fruitless != before))

    def _finish(self, *, held: bool) -> None:
        self.mail_is_held = held
        self.drained.set()


def _will_send(courier: Courier, lines: list[Line], *, asked: bool) -> bool:
    """Whether mail waits only for a connection, a throttle or its pace. `asked`: a claim just found none."""
    soon = courier.standing.throttled_mail_due_by - monotonic()
    return not courier.standing.is_held and any(
        line.due_in <= soon if line.due_in > 0 else not (asked and courier.permits.is_open(line.queue))
        for line in lines
        if line.lane not in courier.standing.senders.holds and not courier.permits.is_used_up(line.queue)
    )
