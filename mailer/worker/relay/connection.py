"""One SMTP connection, carrying messages until it ends."""

import asyncio
from typing import Protocol

from mailer.policy.outcome import Answer, Fate
from mailer.policy.replies import Meaning
from mailer.smtp.conversation import Conversation
from mailer.smtp.wire import DROPPED, Ended
from mailer.store.claims import Claim
from mailer.worker.group_commit import GroupCommit
from mailer.worker.relay.attempt import WORKER_LOST, Attempt
from mailer.worker.relay.preparer import Preparer

_UNCONFIRMED = Answer(
    Fate.NOT_SENT,
    "not sent: the message was withdrawn, or the database did not confirm the attempt",
    "not confirmed",
)
_STOPPED = Answer(Fate.NOT_SENT, "not sent: the worker stopped", "worker stopped")
_STOPPED_IN_DOUBT = WORKER_LOST._replace(reply="the worker stopped while waiting for the final reply")
_LOAD_RETRY = 1.0


class MailSource(Protocol):
    """What a connection needs of its pool."""

    is_stopping: bool

    async def wait_for_mail(
        self, connection: RelayConnection, ended: asyncio.Future[None]
    ) -> Claim | None: ...
    def take_to_pipeline(self) -> Claim | None: ...
    def next_to_compose(self) -> Claim | None: ...
    def retire_if_surplus(self, connection: RelayConnection) -> None: ...
    def finish(self, attempt: Attempt, rest: Answer | None) -> set[Fate | Meaning]: ...
    def abandon(self, attempt: Attempt) -> None: ...


class RelayConnection:
    def __init__(
        self, conversation: Conversation, source: MailSource, preparer: Preparer, commits: GroupCommit
    ) -> None:
        self.attempts: list[Attempt] = []  # The message in hand, and perhaps the one behind its dot.
        self.carried = 0
        self.is_retiring = False  # It is to carry no more mail.
        self._conversation = conversation
        self._source = source
        self._preparer = preparer
        self._commits = commits
        self._loop = asyncio.get_running_loop()

    @property
    def can_be_dropped(self) -> bool:
        """It has a message in hand whose dot cannot have left."""
        return bool(self.attempts) and not self.attempts[0].mark_requested

    @property
    def awaits_final_reply(self) -> bool:
        """Dropping it now would put a message in doubt."""
        return any(attempt.dot_left for attempt in self.attempts)

    @property
    def silent_seconds(self) -> float:
        """For how long it has been waiting for the relay, with a message in hand."""
        return self._conversation.wire.silent_seconds if self.attempts else 0.0

    def give_up_following(self) -> None:
        """The message behind the dot can then go elsewhere. This connection ends after the dot's reply."""
        for following in self.attempts[1:]:
            self._drop(following)

    def drop(self) -> None:
        assert self.can_be_dropped
        self._conversation.wire.abort(DROPPED)

    async def run(self) -> None:
        wire = self._conversation.wire
        try:
            while wire.is_open or self.attempts:
                if not self.attempts and not await self._next():
                    await self._conversation.quit()
                    break
                if self.attempts:
                    await self._carry(self.attempts[0])
        except Ended as ended:
            if self.attempts:
                attempt = self.attempts[0]
                self._close(attempt, attempt.final_answer() or attempt.interruption(ended))
        finally:
            self._drop_all()

    async def _carry(self, attempt: Attempt) -> None:
        conversation, transaction = self._conversation, attempt.transaction
        assert transaction
        attempt.on_new_connection = not self.carried
        self.carried += 1
        if not await conversation.begin(transaction):
            await conversation.reset(transaction)
            self._close(attempt, attempt.final_answer())
            return
        await conversation.send_body(transaction)
        conversation.wire.require_quiet()

        attempt.mark_requested = True
        marked = await self._commits.mark(attempt.outcome(attempt.answers(WORKER_LOST), after_dot=True))
        self._source.retire_if_surplus(self)
        following = self._behind_the_dot() if marked and not attempt.claim.is_likely_to_stall else None
        if not marked or not self._commits.is_leased(attempt.claim.token):
            self._close(attempt, _UNCONFIRMED)
            self._drop_all()  # The relay discards a message that has no dot.
            return
        self._loop.call_soon(self._compose_ahead)  # While the dot is in the air.
        await conversation.finish(
            transaction, following.transaction if following else None, last=self.is_retiring
        )
        self._close(attempt, attempt.final_answer())
        if following and (self._source.is_stopping or following not in self.attempts):
            self._drop_all()

    async def _next(self) -> bool:
        """Waits for a message and prepares it. False means that this connection is no longer needed."""
        claim = await self._source.wait_for_mail(self, self._conversation.wire.ended)
        if claim is None:
            return False
        attempt = self._start(claim)
        if not attempt.is_prepared and not await self._preparer.load(attempt, self._conversation.offers):
            await asyncio.sleep(_LOAD_RETRY)
            self._drop(attempt)
        elif not attempt.transaction:
            self._close(attempt, None)
        return True

    def _behind_the_dot(self) -> Attempt | None:
        while (
            self._conversation.offers.pipelining
            and not self.is_retiring
            and (claim := self._source.take_to_pipeline())
        ):
            attempt = self._start(claim)
            if attempt.transaction:
                return attempt
            self._close(attempt, None)
        return None

    def _compose_ahead(self) -> None:
        """The message stays where it is, for whichever connection is free first."""
        if claim := self._source.next_to_compose():
            self._preparer.compose_ahead(claim, self._conversation.offers)

    def _start(self, claim: Claim) -> Attempt:
        self.attempts.append(self._preparer.start(claim, self._conversation.offers))
        return self.attempts[-1]

    def _close(self, attempt: Attempt, rest: Answer | None) -> None:
        self.attempts.remove(attempt)
        if Meaning.SPENT in self._source.finish(attempt, rest):
            self._drop_all()

    def _drop_all(self) -> None:
        self._conversation.wire.abort()
        while self.attempts:
            self._drop(self.attempts[0])

    def _drop(self, attempt: Attempt) -> None:
        """Ends an attempt early, through no fault of its own."""
        if attempt.mark_requested:
            not_sent = _STOPPED if self._source.is_stopping else _UNCONFIRMED
            self._close(
                attempt, attempt.final_answer() or (_STOPPED_IN_DOUBT if attempt.dot_left else not_sent)
            )
        else:
            self.attempts.remove(attempt)
            self._source.abandon(attempt)
