"""Holds what the relay kept against what the database says. No I/O."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

ACCEPTED = {"sent", "partial"}
IN_DOUBT = {"parked", "unsure"}


@dataclass
class Ledger:
    """The relay's own record."""

    copies: list = field(default_factory=list)  # (address, token), for each copy that it kept
    unanswered: set = field(default_factory=set)  # tokens whose dot got no proper answer in time
    rejected: set = field(default_factory=set)  # addresses that got a 5xx
    senders: dict = field(default_factory=dict)  # token: the worker whose copy it kept
    near_a_loss: set = field(default_factory=set)  # tokens kept while the database was losing commits
    forgotten: set = field(default_factory=set)  # those of them whose worker died with the primary


@dataclass
class Evidence:
    ledger: Ledger
    enqueued: dict  # address: what the application asked for, as (if_unsure, may expire)
    recipients: dict  # address: (message, status, token)
    attempts: dict  # token: (message, the outcome first recorded, the outcome now)
    actions: Counter  # by (message, action)
    exposed_connections: int  # the most that can have been open, summed over the crashes
    stand_ins: set = field(default_factory=set)  # tokens that stand for forgotten attempts

    @property
    def parked(self):
        return {message for message, status, _ in self.recipients.values() if status == "parked"}

    @property
    def bound(self):
        return len(self.ledger.unanswered) + self.exposed_connections


def judge(evidence):
    """Returns the broken promises, as (rule, detail)."""
    return [*_recipients(evidence), *_doubt(evidence)]


def _recipients(evidence):
    copies = defaultdict(list)
    for address, token in evidence.ledger.copies:
        copies[address].append(token)
    unsure = Counter(message for message, first, _ in evidence.attempts.values() if first == "unsure")

    for address in sorted((copies.keys() | evidence.recipients.keys()) - evidence.enqueued.keys()):
        yield "never enqueued", address
    for address, (if_unsure, _) in evidence.enqueued.items():
        if address not in evidence.recipients:
            yield "row lost", address
            continue
        message, status, _ = evidence.recipients[address]
        risks = evidence.actions[message, "resend_anyway"] + (unsure[message] if if_unsure == "resend" else 0)
        tokens = copies[address]
        if if_unsure == "resend":  # The doubt that led to a resend may be lost.
            risks += sum(token in evidence.ledger.near_a_loss for token in tokens[:-1])
        for rule in (*_copies(evidence, address, tokens, risks), *_status(evidence, address, tokens)):
            yield rule, f"{address} of message {message} is {status}; risks chosen: {risks}; kept: {tokens}"


def _copies(evidence, address, tokens, risks):
    _, status, _ = evidence.recipients[address]
    outcomes = [_outcomes(evidence, address, token) for token in tokens]
    never_in_doubt = sum(first not in IN_DOUBT for first, _ in outcomes)
    if len(tokens) > 1 + risks or never_in_doubt > 1 or len(set(tokens)) < len(tokens):
        yield "duplicate"
    if any(now not in ACCEPTED | IN_DOUBT for _, now in outcomes):
        yield "kept, but its attempt says not"
    if status != "sent" and any(now in ACCEPTED for _, now in outcomes):
        yield "accepted, but not sent"
    if status in ("cancelled", "expired", "failed") and len(tokens) > risks:
        yield f"{status}, but kept"


def _outcomes(evidence, address, token):
    """The first that was recorded for an attempt, and the last."""
    if token in evidence.ledger.forgotten:
        return "parked", "parked"
    _, first, now = evidence.attempts.get(token, (None, None, None))
    may_be_resent = evidence.enqueued[address][0] == "resend" and token in evidence.ledger.near_a_loss
    return "unsure" if may_be_resent else first, now


def _status(evidence, address, tokens):
    message, status, token = evidence.recipients[address]
    _, _, outcome = evidence.attempts.get(token, (None, None, None))
    _, may_expire = evidence.enqueued[address]
    has_cause = {
        "sent": token in tokens
        or (token in evidence.stand_ins and tokens)
        or (outcome in IN_DOUBT and evidence.actions[message, "confirm"]),
        "parked": outcome == "parked",
        "failed": address in evidence.ledger.rejected,
        "expired": may_expire,
        "cancelled": evidence.actions[message, "cancel"],
        "discarded": evidence.actions[message, "discard"],
    }
    if status not in has_cause:
        yield "unfinished"
    elif not has_cause[status]:
        yield "sent, but not kept" if status == "sent" else f"{status} without cause"


def _doubt(evidence):
    """By attempt rather than by row, so that the operator's tidying up hides nothing."""
    doubts = {token for token, (_, _, now) in evidence.attempts.items() if now in IN_DOUBT}
    unexplained = doubts - evidence.ledger.unanswered - evidence.stand_ins
    if len(unexplained) > evidence.exposed_connections:
        yield (
            "too much doubt",
            f"{len(unexplained)} attempts are in doubt without a lost reply, "
            f"and crashes explain {evidence.exposed_connections}",
        )
