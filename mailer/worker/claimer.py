"""Claims one courier's mail: what it has room for, and probes for what it holds."""

from time import monotonic

from mailer.policy.health import EVERYONE
from mailer.policy.turns import Line, Turns
from mailer.store import claims
from mailer.worker.courier import Courier
from mailer.worker.router import Router


class Claimer:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier
        self._shared = courier.shared
        self._senders = courier.standing.senders
        self._turns = Turns()

    async def probe(self, due: list[Line], router: Router) -> int:
        """Tries each hold whose time has come with one message: the most urgent not yet refused, if any.

        Mail that was refused is tried again only if it has nowhere else to go.
        """
        claimed, holds = 0, self._senders.holds
        if self._courier.standing.pace.stuck:
            lines = [line for line in self._not_held(due) if not router.is_stranded(line)]
            claimed += await self._claim(lines, 1, unrefused_only=True)
        for sender in self._senders.to_probe(monotonic()):
            lines = [line for line in self._permitted(due) if sender in (line.lane, EVERYONE)]
            if sender == EVERYONE:
                lines = [line for line in lines if line.lane not in holds] or lines
            # With no mail the probe stays due, and so gets the next message before a backup relay does.
            if lines and (hold := holds.get(sender)):
                new = await self._claim(lines, 1, probe=True, unrefused_only=True)
                repeat = not new and monotonic() >= hold.next_repeat
                old = (
                    await self._claim(list(filter(router.is_stranded, lines)), 1, probe=True) if repeat else 0
                )
                self._senders.probed(hold, new_mail=bool(new), old_mail=bool(old), now=monotonic())
                claimed += new + old
        return claimed

    async def fill(self, due: list[Line], wanted: int, router: Router) -> int:
        stuck = self._courier.standing.pace.stuck
        return await self._claim(
            [line for line in self._not_held(due) if not stuck or router.is_stranded(line)], wanted
        )

    def call_for_connection(self, due: list[Line]) -> None:
        probes = self._senders.to_probe(monotonic())
        if any(probes or not self._senders.is_held(line.lane) for line in self._permitted(due)):
            self._courier.connect_ahead()

    def _not_held(self, lines: list[Line]) -> list[Line]:
        return [line for line in self._permitted(lines) if not self._senders.is_held(line.lane)]

    def _permitted(self, lines: list[Line]) -> list[Line]:
        return [line for line in lines if self._courier.permits.is_open(line.queue)]

    async def _claim(
        self, lines: list[Line], most: int, *, probe: bool = False, unrefused_only: bool = False
    ) -> int:
        courier = self._courier
        if not lines or courier.stopping:
            return 0
        lines, share = self._turns.order(lines, most)
        if probe:
            lines.sort(key=lambda line: -line.priority)
        request = claims.Request(
            relay=courier.name,
            lease_seconds=self._shared.settings.lease_seconds,
            lines=lines,
            most=most,
            most_per_queue=share,
            held_senders=list(self._senders.holds),
            unrefused_only=unrefused_only,
            small_only=courier.too_large_for_now() > 0,
        )
        asked_at = monotonic()
        got, refusals, expired, suppressed = await claims.claim(self._shared.database, request)
        for claim in got:
            self._shared.ledger.hold(claim.token, asked_at)
        self._shared.reports.expired(expired)
        self._shared.reports.suppressed(suppressed)
        courier.permits.heard(got, refusals)
        self._turns.served(claim.queue for claim in got)
        courier.add(got, probe=probe)
        # Clearing suppressed mail is progress, but tells a probe nothing about the relay.
        return len(got) if probe else len(got) or len(suppressed)
