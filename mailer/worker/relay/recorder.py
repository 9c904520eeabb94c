"""Passes on what happens to one relay's mail: to the database, to the relay's health, and to the log."""

import asyncio
from collections.abc import Collection
from time import monotonic

from mailer.policy.health import RelayHealth
from mailer.policy.lanes import Lane, LaneWatch
from mailer.policy.outcome import Answer
from mailer.policy.trouble import Setback, Turn
from mailer.store.claims import Claim, Claimed
from mailer.telemetry.privacy import codes_of
from mailer.worker.group_commit import GroupCommit
from mailer.worker.relay.attempt import Attempt
from mailer.worker.relay.rate_limits import RateLimits
from mailer.worker.reporter import Reporter


class Recorder:
    def __init__(
        self,
        relay: str,
        health: RelayHealth,
        lanes: LaneWatch,
        rates: RateLimits,
        commits: GroupCommit,
        reporter: Reporter,
        wake: asyncio.Event,
    ) -> None:
        self._relay = relay
        self._health = health
        self._lanes = lanes
        self._rates = rates
        self._commits = commits
        self._reporter = reporter
        self._wake = wake

    def claimed(self, turn: Turn | None, claimed: Claimed) -> list[Claim]:
        """Returns the claims that may go. Those that a trouble stops are given back."""
        now = monotonic()
        self._reporter.expired(claimed.expired)
        self._reporter.suppressed(claimed.suppressed)
        for lane in claimed.set_aside:
            self._lanes.look_at(lane, now)
        if claimed.waits and not claimed.claims and not claimed.set_aside:
            return []  # A turn is not used up by waiting for a rate.
        dropped = bool(claimed.expired or claimed.suppressed)
        admitted, stopped = self._health.claimed(
            claimed.claims, turn, [lane.name for lane in claimed.set_aside], now, met_other_mail=dropped
        )
        for claim in stopped:
            self.give_back(claim)
        return admitted

    def give_back(self, claim: Claim) -> None:
        self._commits.give_back(claim)
        self._rates.not_used(claim)
        self._health.troubles.stall_ended(claim.id)

    def stalled(self, attempt: Attempt) -> None:
        assert attempt.transaction
        stage = attempt.transaction.stage
        self._reporter.stalled(self._relay, attempt.claim, stage)
        self._health.stalled(attempt.claim, attempt.awaited_domain, stage, attempt.started_at, monotonic())
        self._announce(attempt)
        self._wake.set()

    def finished(self, attempt: Attempt, rest: Answer | None) -> Collection[Answer]:
        """`rest` is the answer for the recipients that did not get one of their own."""
        claim, now = attempt.claim, monotonic()
        answers = self._health.learn(
            claim, attempt.answers(rest), attempt.started_at, now, on_new_connection=attempt.on_new_connection
        )
        outcome = attempt.outcome(answers, after_dot=attempt.dot_left)
        self._commits.record(outcome)
        if claim.stopped_slots:
            self._rates.not_used(claim, tried=attempt.recipients_tried)
        self._reporter.attempt(self._relay, claim, outcome, now - attempt.started_at)
        if outcome.lane:
            self._lanes.look_at(Lane(claim.queue, outcome.lane), now)
        self._announce(attempt)
        if claim.turn:  # The next turn may be due sooner now.
            self._wake.set()
        return answers.values()

    def forget_idle_troubles(self, lanes: Collection[str]) -> None:
        self._health.troubles.forget(lanes, monotonic())
        self._announce(None)

    def _announce(self, cause: Attempt | None) -> None:
        for change in self._health.troubles.take_changes():
            if change.has_ended:
                self._reporter.trouble_ended(self._relay, change.scope, change.state)
            else:
                self._reporter.trouble(self._relay, change, _fit_for_logs(change.latest, cause))
            if cause and change.scope.lane:
                self._lanes.look_at(Lane(cause.claim.queue, change.scope.lane), monotonic())
            self._wake.set()


def _fit_for_logs(setback: Setback, attempt: Attempt | None) -> str | None:
    """Only a message's own attempt can tell what the reply quotes of it."""
    if attempt and attempt.claim.id == setback.message:
        return attempt.fit_for_logs(setback.reply)
    return codes_of(setback.reply)
