"""Makes an attempt ready from a claim: loads what it lacks, and composes it for a connection."""

import asyncio
from collections.abc import Sequence
from time import monotonic
from uuid import UUID

from mailer.message import BadMessage
from mailer.message.guard import Guard
from mailer.message.template import Template
from mailer.policy.backoff import Backoff
from mailer.policy.outcome import Fate
from mailer.policy.replies import Rule
from mailer.smtp.conversation import Offers
from mailer.store import content
from mailer.store.claims import INLINE_SIZE, Claim
from mailer.store.database import DatabaseError
from mailer.worker.relay.attempt import Attempt
from mailer.worker.relay.loader import Loader
from mailer.worker.relay.templates import TemplateCache
from mailer.worker.reporter import Reporter


class Preparer:
    def __init__(
        self,
        rules: Sequence[Rule],
        backoff: Backoff,
        provider: str | None,
        guard: Guard | None,
        loader: Loader,
        templates: TemplateCache,
        reporter: Reporter,
    ) -> None:
        self._rules = rules
        self._backoff = backoff
        self._provider = provider
        self._guard = guard
        self._loader = loader
        self._templates = templates
        self._reporter = reporter
        self._ahead: dict[UUID, tuple[Offers, Attempt]] = {}  # Of mail that still waits for a connection.

    def has_all_for(self, claim: Claim) -> bool:
        """Whether the message can be composed without a query."""
        if claim.row is None:
            return False
        stamp = claim.row["template_stamp"]
        return stamp is None or stamp in self._templates

    def can_compose_ahead(self, claim: Claim) -> bool:
        return claim.size <= INLINE_SIZE and claim.token not in self._ahead and self.has_all_for(claim)

    def compose_ahead(self, claim: Claim, offers: Offers) -> None:
        self._ahead[claim.token] = offers, self._attempt_at(claim, offers)

    def discard(self, claim: Claim) -> None:
        self._ahead.pop(claim.token, None)

    def start(self, claim: Claim, offers: Offers) -> Attempt:
        """Unless the attempt `is_prepared`, it needs `load` too."""
        composed_for, attempt = self._ahead.pop(claim.token, (None, None))
        if not attempt or composed_for != offers:
            attempt = self._attempt_at(claim, offers)
        attempt.started_at = monotonic()
        return attempt

    async def load(self, attempt: Attempt, offers: Offers) -> bool:
        """False means that the database is away, or the attempt is over. The message is not at fault."""
        try:
            loaded = await self._load(attempt.claim)
        except DatabaseError as error:
            self._reporter.not_loaded(attempt.claim, error)
            if error.is_about_the_query:
                attempt.fail(
                    f"its content could not be loaded: {error.summary}", "not loaded", Fate.NOT_LOADED
                )
            return error.is_about_the_query
        if loaded:
            await asyncio.to_thread(self._compose, attempt, *loaded, offers, asyncio.get_running_loop())
        return loaded is not None

    async def _load(self, claim: Claim) -> tuple[content.Row, Template | None] | None:
        if not (row := claim.row or await self._loader.load(content.load, claim.token)):
            return None
        if not (stamp := row["template_stamp"]):
            return row, None
        template = await self._templates.load(stamp, claim.token)
        return (row, template) if template else None

    def _attempt_at(self, claim: Claim, offers: Offers) -> Attempt:
        attempt = Attempt(claim, self._rules, self._backoff, self._guard)
        if claim.row and self.has_all_for(claim):
            template = self._templates.use(stamp) if (stamp := claim.row["template_stamp"]) else None
            self._compose(attempt, claim.row, template, offers, asyncio.get_running_loop())
        return attempt

    def _compose(
        self,
        attempt: Attempt,
        row: content.Row,
        template: Template | None,
        offers: Offers,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        attempt.is_prepared = True
        if content.is_erased(row):
            return attempt.fail("its content was erased", "content erased")
        try:
            attempt.prepare(content.mail_of(row, template), offers, self._provider)
        except BadMessage as error:
            attempt.fail(str(error), "bad message")
        except Exception as error:  # A row that breaks the composer must not take the worker with it.
            attempt.fail(f"the message could not be composed: {type(error).__name__}", "internal error")
            loop.call_soon_threadsafe(self._reporter.crashed, error)
