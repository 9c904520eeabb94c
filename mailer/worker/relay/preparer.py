"""Makes an attempt ready from a claim: loads a large message, and composes it for a connection."""

import asyncio
from collections.abc import Sequence
from time import monotonic
from uuid import UUID

from mailer.message import BadMessage
from mailer.message.guard import Guard
from mailer.policy.backoff import Backoff
from mailer.policy.outcome import Fate
from mailer.policy.replies import Rule
from mailer.smtp.conversation import Offers
from mailer.store import claims
from mailer.store.claims import Claim
from mailer.store.database import DatabaseError
from mailer.worker.relay.attempt import Attempt
from mailer.worker.relay.loader import Loader
from mailer.worker.reporter import Reporter


class Preparer:
    def __init__(
        self,
        rules: Sequence[Rule],
        backoff: Backoff,
        provider: str | None,
        guard: Guard | None,
        loader: Loader,
        reporter: Reporter,
    ) -> None:
        self._rules = rules
        self._backoff = backoff
        self._provider = provider
        self._guard = guard
        self._loader = loader
        self._reporter = reporter
        self._ahead: dict[UUID, tuple[Offers, Attempt]] = {}  # Of mail that still waits for a connection.

    def can_compose_ahead(self, claim: Claim) -> bool:
        return claim.row is not None and claim.token not in self._ahead

    def compose_ahead(self, claim: Claim, offers: Offers) -> None:
        self._ahead[claim.token] = offers, self._attempt_at(claim, offers)

    def discard(self, claim: Claim) -> None:
        self._ahead.pop(claim.token, None)

    def start(self, claim: Claim, offers: Offers) -> Attempt:
        """The attempt is ready, unless its message is large. Then it needs `load` too."""
        composed_for, attempt = self._ahead.pop(claim.token, (None, None))
        if not attempt or composed_for != offers:
            attempt = self._attempt_at(claim, offers)
        attempt.started_at = monotonic()
        return attempt

    async def load(self, attempt: Attempt, offers: Offers) -> bool:
        """False means that the database is away, or the attempt is over. The message is not at fault."""
        try:
            row = await self._loader.load(attempt.claim.token)
        except DatabaseError as error:
            self._reporter.not_loaded(attempt.claim, error)
            if error.is_about_the_query:
                attempt.fail(
                    f"its content could not be loaded: {error.summary}", "not loaded", Fate.NOT_LOADED
                )
            return error.is_about_the_query
        if row:
            await asyncio.to_thread(self._compose, attempt, row, offers, asyncio.get_running_loop())
        return row is not None

    def _attempt_at(self, claim: Claim, offers: Offers) -> Attempt:
        attempt = Attempt(claim, self._rules, self._backoff, self._guard)
        if claim.row:
            self._compose(attempt, claim.row, offers, asyncio.get_running_loop())
        return attempt

    def _compose(
        self, attempt: Attempt, row: claims.Row, offers: Offers, loop: asyncio.AbstractEventLoop
    ) -> None:
        try:
            attempt.prepare(claims.mail_of(row), offers, self._provider)
        except BadMessage as error:
            attempt.fail(str(error), "bad message")
        except Exception as error:  # A row that breaks the composer must not take the worker with it.
            attempt.fail(f"the message could not be composed: {type(error).__name__}", "internal error")
            loop.call_soon_threadsafe(self._reporter.crashed, error)
