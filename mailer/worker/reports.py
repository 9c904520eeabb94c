"""What the worker tells logs and alerts. A relay's words about a message stay in the database."""

from typing import TYPE_CHECKING

import structlog

from mailer.policy.health import EVERYONE
from mailer.policy.outcome import Answer, Outcome
from mailer.store.claims import Claim
from mailer.store.database import DatabaseError
from mailer.store.outcomes import Reaped
from mailer.store.upkeep import Pruned
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.privacy import codes_of, domain_of, without_addresses

if TYPE_CHECKING:
    from mailer.telemetry.metrics import Metrics

log = structlog.get_logger()

# A sender with too little mail to be held is reported once a message has been refused this often.
_REFUSALS_BEFORE_ALERT = 4


class Reports:
    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self.metrics: Metrics | None = None

    def attempt(self, relay: str, claim: Claim, outcome: Outcome, seconds: float) -> None:
        if self.metrics:
            self.metrics.attempt(claim.queue, relay, outcome.outcome or "", seconds)
        fields = {"id": claim.id, "queue": claim.queue, "relay": relay, "token": str(claim.token)}
        if outcome.outcome == "sent":
            log.info("attempt_sent", recipients=len(outcome.slots), **fields)
            return
        causes = dict(zip(outcome.statuses, outcome.causes, strict=True))
        say = log.error if "parked" in causes or "failed" in causes else log.warning
        say(
            f"attempt_{outcome.outcome}",
            stage=outcome.stage,
            code=codes_of(outcome.reply or ""),
            cause=next(filter(None, outcome.causes), None),
            retry_in=round(outcome.delay, 3) if "queued" in causes else None,
            **fields,
        )
        if "parked" in causes:
            self._alerts.parked(claim.id, claim.queue)
        if "failed" in causes:
            self._alerts.failed(claim.id, claim.queue, causes["failed"] or "")

    def reaped(self, reaped: Reaped) -> None:
        log.warning("lease_expired", id=reaped.id, queue=reaped.queue, outcome=reaped.outcome)
        if reaped.outcome == "parked":
            self._alerts.parked(reaped.id, reaped.queue)
        elif reaped.outcome == "failed":
            self._alerts.failed(reaped.id, reaped.queue, "worker lost")

    def expired(self, messages: list[tuple[int, str]]) -> None:
        for message, queue in messages:
            log.warning("message_expired", id=message, queue=queue)
            self._alerts.expired(message, queue)

    def suppressed(self, messages: list[tuple[int, str]]) -> None:
        for message, queue in messages:
            log.info("recipient_suppressed", id=message, queue=queue)

    def pruned(self, pruned: Pruned) -> None:
        if pruned.erased or pruned.deleted:
            log.info("mail_pruned", content_erased=pruned.erased, deleted=pruned.deleted)

    def not_loaded(self, claim: Claim, error: DatabaseError) -> None:
        log.warning("content_not_loaded", id=claim.id, error=error.summary)

    def not_connected(self, relay: str, cause: str, detail: str) -> None:
        log.warning("connection_failed", relay=relay, cause=cause, detail=without_addresses(detail))

    def relay_held(self, relay: str, cause: str, detail: str) -> None:
        log.error("relay_held", relay=relay, cause=cause)
        self._alerts.held(relay, cause, detail=without_addresses(detail))

    def sender_held(self, relay: str, sender: str, refusal: Answer) -> None:
        domain = None if sender == EVERYONE else domain_of(sender)
        log.error(
            "sender_held" if domain else "relay_held", relay=relay, sender_domain=domain, cause=refusal.cause
        )
        self._alerts.held(relay, refusal.cause or "", detail=codes_of(refusal.reply), sender_domain=domain)

    def refused(self, relay: str, claim: Claim, refusal: Answer) -> None:
        if claim.waits >= _REFUSALS_BEFORE_ALERT:
            self._alerts.held(
                relay,
                refusal.cause or "",
                detail=codes_of(refusal.reply),
                sender_domain=domain_of(claim.sender),
            )

    def quota_used_up(self, relay: str, queue: str | None, cause: str, wait: float) -> None:
        log.warning("rate_limit_used_up", relay=relay, queue=queue, wait_seconds=round(wait))
        self._alerts.held(relay, cause, detail=f"more can go in {round(wait)} s")

    def hold_lifted(self, relay: str, sender: str) -> None:
        log.info("hold_lifted", relay=relay, sender_domain=None if sender == EVERYONE else domain_of(sender))
