"""One try at one message: from its row to a transaction, and from the replies to an outcome."""

from collections.abc import Mapping, Sequence
from time import monotonic

from mailer.message import BadAddress, BadMessage, Content, compose
from mailer.message.address import normal_spec
from mailer.message.envelope import envelope_recipient, envelope_sender
from mailer.message.guard import Guard
from mailer.policy.backoff import Backoff
from mailer.policy.outcome import Answer, Fate, Outcome, decide
from mailer.policy.replies import Meaning, Reply, Rule, Stage, fingerprint, judge
from mailer.policy.reply_rules import UNKNOWN
from mailer.smtp.conversation import Offers, Transaction
from mailer.smtp.wire import CLOSED, DROPPED, UNASKED, Ended, storable
from mailer.store.claims import Claim
from mailer.store.content import Mail
from mailer.telemetry.privacy import codes_of, without_addresses, without_quotes
from mailer.wording import GUARD_CAUSE

_NO_FINAL_REPLY = "no final reply"
WORKER_LOST = Answer(
    Fate.IN_DOUBT, "the worker went away before the relay's answer was recorded", _NO_FINAL_REPLY
)
_WITHHELD = Answer(Fate.WITHHELD, "the worker's MAILER_ONLY_TO does not name this address", GUARD_CAUSE)


class Attempt:
    def __init__(self, claim: Claim, rules: Sequence[Rule], backoff: Backoff, guard: Guard | None) -> None:
        self.claim = claim
        self.started_at = monotonic()
        self.transaction: Transaction | None = None
        self.is_prepared = False  # It has a transaction, or the reason why it cannot have one.
        self.on_new_connection = False
        self.mark_requested = False
        self._subject: str | None = None
        self._quotable: Content | None = None  # Kept only if it is small, and its text can be searched.
        self._rules = rules
        self._backoff = backoff
        self._guard = guard
        self._redirected: dict[int, str] = {}  # By slot, where the guard sends it.
        self._slots: list[list[int]] = []  # For each RCPT, the recipients that it serves.
        self._unsendable: dict[int, Answer] = {}

    @property
    def dot_left(self) -> bool:
        return bool(self.transaction and self.transaction.dot_left)

    @property
    def awaited_domain(self) -> str:
        """That of the RCPT which has no reply yet. At any other stage, that of the first recipient."""
        assert self.transaction
        index = len(self.transaction.rcpt_replies) if self.transaction.stage is Stage.RCPT else 0
        slot = self._slots[index % len(self._slots)][0]
        return self.claim.domains[self.claim.slots.index(slot)]

    @property
    def recipients_tried(self) -> int:
        return sum(map(len, self._slots))

    def fit_for_logs(self, reply: str) -> str | None:
        """A relay that has seen the message may quote any of it."""
        if not self.transaction or self.transaction.stage not in (Stage.BODY, Stage.DOT):
            return without_addresses(reply)
        if not (content := self._quotable):
            return codes_of(reply)
        names = [file.filename for files in (content.shared_files, content.attachments) for file in files]
        texts = [content.subject, content.from_addr, content.reply_to, *content.to_addrs, *content.cc_addrs]
        bodies = [
            body.decode(errors="replace") if isinstance(body, bytes) else body
            for body in (content.text_body, content.html_body)
        ]
        return without_quotes(reply, " ".join(filter(None, [*texts, *names, *bodies, str(content.headers)])))

    def prepare(self, mail: Mail, offers: Offers, provider: str | None) -> None:
        """Sets `transaction`, unless there is nothing that this relay could be given."""
        content = mail.content
        self._subject = content.subject
        self._quotable = content if self.claim.row and not content.raw else None
        recipients = self._recipients(mail, offers)
        if not recipients:
            return
        try:
            sender = envelope_sender(content, mail.envelope_from, offers.utf8)
        except BadAddress as error:
            return self.fail(str(error), "bad sender address")
        try:
            payload = compose(
                mail.content,
                str(self.claim.token),
                eight_bit=offers.eight_bit,
                utf8=offers.utf8,
                provider=provider,
            )
        except BadMessage as error:
            return self.fail(str(error), "bad message")
        if offers.size and payload.size > offers.size:
            return self.fail(
                f"the message is {payload.size} bytes once encoded, and the relay's limit is {offers.size}",
                "message too large",
            )
        self.transaction = Transaction(sender, recipients, payload)

    def _recipients(self, mail: Mail, offers: Offers) -> list[str]:
        by_address: dict[str, tuple[str, list[int]]] = {}
        for slot, judged in zip(self.claim.slots, self.claim.addresses, strict=True):
            try:
                address = envelope_recipient(mail.addresses[slot - 1] or "", judged, offers.utf8)
            except BadAddress as error:
                self._unsendable[slot] = Answer(Meaning.FATAL, storable(str(error)), "bad address")
                continue
            if not (target := self._guard.target(address) if self._guard else address):
                self._unsendable[slot] = _WITHHELD
                continue
            if target != address:
                self._redirected[slot] = target
            # Two spellings of one address share one RCPT, and so one copy and one fate.
            by_address.setdefault(normal_spec(target), (target, []))[1].append(slot)
        batch = list(by_address.values())
        if stopped := self.claim.stopped_slots:  # They are left for a later attempt.
            batch = [(address, slots) for address, slots in batch if not stopped.issuperset(slots)]
        batch = batch[: self.claim.batch_size]
        self._slots = [slots for _, slots in batch]
        return [address for address, _ in batch]

    def fail(self, reason: str, cause: str, kind: Fate | Meaning = Meaning.FATAL) -> None:
        answer = Answer(kind, storable(reason), cause)
        self._unsendable = dict.fromkeys(self.claim.slots, answer) | self._unsendable

    def final_answer(self) -> Answer | None:
        """What the relay said about the transaction as a whole."""
        if not self.transaction or not self.transaction.reply:
            return None
        return self._answer(self.transaction.stage, self.transaction.reply)

    def interruption(self, ended: Ended) -> Answer:
        """What it means for this message that its connection ended."""
        assert self.transaction
        stage = self.transaction.stage
        if self.transaction.dot_left:
            return Answer(Fate.IN_DOUBT, f"{ended.cause} while waiting for the final reply", _NO_FINAL_REPLY)
        if ended.cause == DROPPED:
            return Answer(
                Fate.DROPPED, f"no reply at {stage.upper()}, and other mail was waiting", "no reply"
            )
        if ended.last_words and ended.last_words.code >= 400:
            answer = self._answer(stage, ended.last_words)
            # Only a message that the relay has begun to read can be at fault.
            if stage is not Stage.MAIL or answer.kind not in (Meaning.FATAL, Meaning.RETRY):
                return answer
        stale = not self.on_new_connection and stage is Stage.MAIL and ended.cause in (CLOSED, UNASKED)
        reply = f"{ended.cause} at {stage.upper()}" + (f": {ended.last_words}" if ended.last_words else "")
        return Answer(Meaning.SPENT if stale else Meaning.RETRY, reply, ended.cause, stage=stage)

    def answers(self, rest: Answer | None) -> dict[int, Answer]:
        """A recipient that was refused keeps its own reply. `rest` is for the others."""
        answers = dict(self._unsendable)
        if self.transaction:
            replies = self.transaction.rcpt_replies
            some_taken = any(reply.code < 400 for reply in replies)
            for index, slots in enumerate(self._slots):
                refused = index < len(replies) and replies[index].code >= 400
                answer = self._answer(Stage.RCPT, replies[index]) if refused else rest
                assert answer
                if refused and some_taken:  # Whatever the words, it is this recipient's own refusal.
                    answer = answer._replace(fingerprint=None)
                for slot in slots:
                    answers[slot] = answer
        return answers

    def outcome(self, answers: Mapping[int, Answer], *, after_dot: bool) -> Outcome:
        stage, reached = self.transaction.stage.value if self.transaction else "compose", []
        if self.transaction and after_dot:
            stage = Stage.DOT.value
            replies = zip(self._slots, self.transaction.rcpt_replies, strict=True)
            reached = [slot for slots, reply in replies if reply.code < 400 for slot in slots]
        if self._redirected:
            answers = dict(answers)
            for slot in answers.keys() & self._redirected:
                reply = f"{answers[slot].reply} (redirected to {self._redirected[slot]})"
                answers[slot] = answers[slot]._replace(reply=reply)
        return decide(self.claim, answers, reached, stage, self._backoff)

    def _answer(self, stage: Stage, reply: Reply) -> Answer:
        if reply.code < 400:
            return Answer(Fate.ACCEPTED, str(reply))
        verdict = judge(stage, reply, self._rules, self._subject)
        unknown = fingerprint(reply, self._subject) if verdict is UNKNOWN else None
        return Answer(verdict.meaning, str(reply), verdict.cause, verdict.about_message, stage, unknown)
