"""The cases are written for these tests, a few wordings for each kind of reply, and are model-labelled."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailer.policy.replies import Meaning, Reply, Stage, fingerprint, judge, user_rule

# (meaning, cause): the stages, then the reply.
KINDS = {
    ("spent", "connection timed out"): [
        "mail rcpt data: 421 mx.test idle for too long, goodbye",
        "mail: 451 4.4.2 Session timed out",
    ],
    ("spent", "connection reached its cap"): [
        "mail dot: 421 No more than 20 messages per connection",
        "mail: 550 Transaction limit for this session reached",
        "mail: 452 4.5.3 Too many messages",
    ],
    ("spent", "connection out of step"): [
        "mail: 503 Bad sequence",
        "rcpt: 503 5.5.1 Error: need RCPT command",
        "data: 503 Bad sequence",
        "rcpt: 421 Too many bad commands",
    ],
    ("spent", "relay closed the connection"): ["mail: 421 4.3.2 Shutting down"],
    ("hold", "session refused"): ["connect ehlo: 554 Go away", "connect: 421 4.3.2 Down for maintenance"],
    ("hold", "TLS refused"): ["starttls: 454 No certificate", "starttls: 502 Not implemented"],
    ("hold", "login refused"): [
        "auth: 535 5.7.8 No",
        "auth: 421 4.7.0 Too many failed logins, try again later",
        "auth: 454 Authentication is rate limited",
    ],
    ("throttle", "relay busy or too many connections"): [
        "connect auth mail: 421 Too many open connections for this login",
        "connect dot: 451 System is busy",
        "ehlo data: 421 4.7.0 Please try again later",
    ],
    ("throttle", "sending too fast"): [
        "connect mail rcpt dot: 451 4.7.1 Ratelimit reached",
        "data: 550 Sending limit is 5 emails per second",
        "rcpt: 450 Too many recipients from 203.0.113.9",
        "rcpt: 450 4.2.1 Peak relay limit reached",
        "mail rcpt dot: 550 Sender frequency limited",
        "rcpt: 550 5.1.1 203.0.113.9 has sent to too many recipients this hour",
    ],
    ("too_many_recipients", "too many recipients"): [
        "rcpt data dot: 552 Too many recipients for one message",
        "rcpt: 452 4.5.3 Send the rest separately",
        "dot: 554 Over the limit of 50 recipients",
    ],
    ("account", "sending quota spent"): [
        "mail rcpt data dot: 550 Monthly limit reached",
        "rcpt: 452 Too many recipients in the last 24 hours",
        "dot: 554 Trial plans get 200 emails a day",
        "data: 550 5.4.5 You have used up the sending 5.4.5 allowance of this user",
        "dot: 554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException.Other",
        "dot: 550 Outgoing mail limit reached, under our spam policy",
        "rcpt: 550 Your account is over quota",
        "mail data: 550 Quota exceeded",
        "dot: 450 Your plan has hit its quota",
        "dot: 550 Not enough credits",
    ],
    ("account", "account suspended"): [
        "rcpt dot: 554 Your account has been suspended for spam",
        "dot: 554 Sending is temporarily disabled",
        "mail: 550 Account locked",
        "dot: 550 5.2.251 Sender throttled due to continuous mailbox full errors",
        "dot: 550 5.2.255 Sender throttled due to continuous invalid recipients errors",
    ],
    ("account", "login or TLS required"): ["mail rcpt: 550 Please authenticate", "mail: 530 5.7.0 No"],
    ("account", "relay out of storage"): ["mail dot: 452 4.3.1 Full", "mail: 452 Low on disk space"],
    ("account", "relay misconfigured"): [
        "rcpt: 451 4.3.5 <a@b.test>: Recipient address rejected: Oops",
        "dot: 554 Transaction failed: Configuration set 'shop' does not exist.",
    ],
    ("account", "this machine is refused"): [
        "mail rcpt: 550 Access denied - Invalid HELO name",
        "rcpt: 504 5.5.2 <web1>: Helo command rejected: need fully-qualified hostname",
        "mail rcpt dot: 550 Your IP 203.0.113.9 is on a spam blocklist",
        "rcpt: 554 5.7.1 Client host [203.0.113.9] blocked",
    ],
    ("fatal", "recipient refused"): [
        "rcpt: 550 Requested action not taken: mailbox unavailable",
        "rcpt dot: 550 5.4.1 Recipient address rejected: Access denied",
    ],
    ("fatal", "refused"): ["mail: 550 No such user", "mail: 550 Greylisted", "mail rcpt dot: 554 Nein"],
    ("account", "relaying denied"): [
        "rcpt: 550 5.7.1 <a@b.test>... Relaying to b.test is prohibited",
        "rcpt: 450 We do not relay",
    ],
    ("account", "sender not allowed"): [
        "mail rcpt dot: 550 The domain shop.test has not been verified",
        "rcpt: 550 5.1.1 <a@b.test>: Sender address rejected: User unknown",
        "dot: 530 From address must match the login",
        "dot: 554 5.2.0 STOREDRV.Submission.Exception:SendAsDeniedException.Other; failed",
        "mail: 550 5.7.1 Not you",
    ],
}

# One recipient's or one message's trouble. Each is tried as a 4xx and as a 5xx, at RCPT and at the dot.
ORDINARY = {
    "mailbox full": ["Mailbox is full", "User over quota, daily limit", "X.2.2 Quota exceeded"],
    "unknown user": ["No such user, relaying denied", "X.1.1 Sender rejected by nobody"],
    "bad recipient address or domain": ["X.1.2 Domain not verified"],
    "greylisted": ["Sender address rejected: greylisted, slow down", "Graylisting: server busy"],
    "recipient is getting too much mail": [
        "That user is receiving mail too quickly",
        "Too many messages for this recipient per hour",
        "Daily limit on incoming mail reached",
        "X.3.2 STOREDRV.Deliver; recipient thread limit exceeded",
    ],
    "recipient does not take this mail": [
        "Recipient account is suspended",
        "Recipient address could not be verified",
        "You are not allowed to send to this address",
        "X.7.133 Authentication required to write here",
        "X.7.1 RESOLVER.RST.AuthRequired; authentication required",
    ],
    "message too large": ["Message size exceeds your sending limit", "Too big for the relay quota"],
    "message malformed or looping": ["Line length limit exceeded", "Hop count exceeded the relay limit"],
}

UNKNOWN = [
    "Quota exceeded",
    "Limit exceeded",
    "Account disabled",
    "Message not delivered, try again in an hour",
    "Recipient address rejected: Access denied",
    "Mailbox busy",
    "DNS timeout",
    "",
]

LOADED_WORDS = ["relay access denied", "daily sending quota", "rate-limit", "throttled", "user unknown"]
ECHOES = [
    '<"{words}"@x.test>',
    '"{words}"@x.test',
    '<"a> \\" {words} <b"@x.test>',
    "<{words}@x.test>:",
    "<a> {words} <b@x.test>:",
    "{word}@x.test",
    "<a@{word}.test>",
    "{word}.test",
    "mx.{word}.test:",
    "https://x.test/{word}?{word}",
]


def reply(line):
    return Reply(int(line[:3]), line[4:])


def cases():
    for (meaning, cause), lines in KINDS.items():
        for line in lines:
            stages, text = line.split(": ", 1)
            for stage in stages.split():
                yield stage, text, meaning, cause


@pytest.mark.parametrize(("stage", "line", "meaning", "cause"), list(cases()))
def test_each_kind_of_reply_gets_its_meaning(stage, line, meaning, cause):
    for wording in (line, line.upper(), line.replace(" ", "  ")):
        verdict = judge(Stage(stage), reply(wording))
        assert (verdict.meaning, verdict.cause) == (meaning, cause)
        assert verdict.about_message == (cause in ("relaying denied", "sender not allowed"))


@pytest.mark.parametrize(("cause", "text"), [(c, text) for c, texts in ORDINARY.items() for text in texts])
def test_one_recipients_or_messages_trouble_is_never_blamed_on_the_relay(cause, text):
    for stage in (Stage.RCPT, Stage.DOT, Stage.BODY):
        for code, meaning in ((450, Meaning.RETRY), (550, Meaning.FATAL)):
            verdict = judge(stage, Reply(code, text.replace("X.", f"{code // 100}.")))
            assert (verdict.meaning, verdict.cause) == (meaning, cause)


@pytest.mark.parametrize("text", ["Spam score over the rate limit", "Attachment: not allowed to send these"])
def test_refused_content_is_fatal(text):
    assert judge(Stage.DOT, Reply(554, text)).meaning is Meaning.FATAL


@pytest.mark.parametrize("text", UNKNOWN)
def test_a_reply_that_does_not_point_at_us_goes_by_its_first_digit(text):
    for stage in (Stage.RCPT, Stage.DOT):
        assert judge(stage, Reply(451, text)).meaning is Meaning.RETRY
        assert judge(stage, Reply(550, text)).meaning is Meaning.FATAL


@pytest.mark.parametrize("said", ['Rejected: "Slow  down"', "Bad Subject: slow down", "No (slow down)"])
def test_a_quoted_subject_does_not_change_the_verdict(said):
    assert judge(Stage.DOT, Reply(554, said)).meaning is Meaning.THROTTLE
    assert judge(Stage.DOT, Reply(554, said), subject="Slow down\n").meaning is Meaning.FATAL


def test_a_subject_does_not_hide_the_relays_own_words():
    assert judge(Stage.DOT, Reply(554, "Please slow down"), subject="slow down").meaning is Meaning.THROTTLE


def test_replies_that_differ_only_in_addresses_and_ids_are_the_same():
    first = fingerprint(Reply(550, "5.7.9 <ann@a.test> Verboten, mx1.a.test id=4XkQ2 [aBcDe] 'Hi'"), "Hi")
    second = fingerprint(Reply(550, "5.7.9 <bob@b.test> Verboten, mx2.a.test id=9f3c1 [xYzzY] 'Yo'"), "Yo")
    assert first == second == "550 5.7.9 Verboten id"
    assert fingerprint(Reply(550, "5.7.9 Unbekannt")) != first


def test_a_vague_421_at_the_dot_spends_an_attempt():
    assert judge(Stage.DOT, reply("421 4.7.0 Timeout, try again later")).meaning is Meaning.RETRY


@pytest.mark.parametrize("echo", ECHOES)
def test_echoed_addresses_and_urls_do_not_change_the_verdict(echo):
    for words in LOADED_WORDS:
        echoed = echo.format(words=words, word=words.replace(" ", "-"))
        for said in ("No thanks", "Relay access denied"):
            plain = judge(Stage.RCPT, Reply(550, f"5.7.1 {said}"))
            assert judge(Stage.RCPT, Reply(550, f"5.7.1 {echoed} {said}")) == plain


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(Stage), st.integers(400, 599), st.text(), st.sampled_from(LOADED_WORDS))
def test_any_reply_gets_a_meaning_that_fits_its_stage(stage, code, noise, words):
    meaning = judge(stage, Reply(code, f"{noise} {words}")).meaning
    if stage in (Stage.CONNECT, Stage.EHLO, Stage.STARTTLS, Stage.AUTH):
        assert meaning in (Meaning.HOLD, Meaning.THROTTLE)
    else:
        assert meaning is not Meaning.HOLD
    assert meaning is not Meaning.FATAL or code >= 500


@pytest.mark.parametrize("unit", ["a", "<", '"', '\\"', "a.", "1.", "@", " ", "limit ", "mail "])
def test_a_huge_reply_is_judged(unit):
    assert judge(Stage.RCPT, Reply(550, unit * (65536 // len(unit)))).meaning is Meaning.FATAL


@pytest.mark.parametrize(
    ("text", "enhanced"),
    [
        ("5.1.1 No", "5.1.1"),
        ("5.7.139", "5.7.139"),
        ("#5.1.0 No", "5.1.0"),
        ("5.1.1.9 is listed", None),
        ("5.1.1000", None),
        ("No 5.1.1", None),
    ],
)
def test_the_enhanced_code_is_read_from_the_start(text, enhanced):
    assert Reply(550, text).enhanced == enhanced
    assert str(Reply(550, text)) == f"550 {text}"


def test_a_users_rule_is_tried_first_and_only_where_it_says():
    rules = [
        user_rule(meaning=" Fatal ", stage=" RCPT\n", code=" 451 ", pattern="Suppression list"),
        user_rule(meaning="Too many recipients", stage=None, code=None, pattern="suppression"),
    ]
    listed = reply("451 On the suppression LIST")
    assert judge(Stage.RCPT, listed).meaning is Meaning.RETRY
    assert judge(Stage.RCPT, listed, rules).meaning is Meaning.FATAL
    assert judge(Stage.DOT, listed, rules).meaning is Meaning.TOO_MANY_RECIPIENTS
    assert judge(Stage.RCPT, reply("451 <suppression list@x.test> later"), rules).meaning is Meaning.RETRY


@pytest.mark.parametrize(
    ("code", "matches"),
    [
        *((code, True) for code in (550, "5xx", "55X", "5.7.1", "550  5.7.1", "550-5.7.1", "5.7.x")),
        *((code, False) for code in (551, "4xx", "5.7.10", "554 5.7.1", "5.1.x")),
    ],
)
def test_a_users_code(code, matches):
    rule = user_rule(meaning="retry", code=code)
    assert (judge(Stage.DOT, reply("550 5.7.1 No"), [rule]).meaning is Meaning.RETRY) == matches


def test_an_enhanced_code_is_matched_whole():
    rule = user_rule(meaning="retry", code="5.7.1")
    assert judge(Stage.DOT, reply("550 5.7.10 No"), [rule]).meaning is Meaning.FATAL


def test_a_rule_for_the_dot_covers_the_body():
    rule = user_rule(meaning="retry", stage="dot", code=550)
    assert judge(Stage.BODY, reply("550 No"), [rule]).meaning is Meaning.RETRY


def test_a_rule_without_a_stage_cannot_make_a_wrong_password_fatal():
    assert (
        judge(Stage.AUTH, reply("535 No"), [user_rule(meaning="fatal", code="5xx")]).meaning is Meaning.HOLD
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"meaning": "bounce", "code": 550}, "meaning 'bounce' is not one of: fatal, retry"),
        ({"stage": "helo", "code": 550}, "stage 'helo' is not one of: connect, ehlo"),
        ({"stage": "auth", "code": 535}, "no message is being sent at stage auth"),
        ({"code": 250}, "code '250' is not a refusal code"),
        ({"code": "5505.7.1"}, "is not a refusal code"),
        ({"pattern": "("}, "is not a regular expression"),
        ({"pattern": "ann@x"}, "addresses and URLs are removed"),
        ({"code": " ", "pattern": ""}, "needs a code or a pattern"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(fields, cause):
    with pytest.raises(ValueError, match=cause):
        user_rule(**{"meaning": "fatal", **fields})


def test_importing_compiles_no_row():
    script = (
        "from mailer.policy.replies import TABLE; print(sum('_compiled' in vars(rule) for rule in TABLE))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0"
