"""Reading replies from any bytes, and judging any reply."""

import asyncio
import re
from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st

from mailer.policy.replies import Meaning, Reply, Stage, judge
from mailer.policy.reply_rules import OPENING
from mailer.smtp.wire import Ended, Wire
from tests.fuzz.budget import budget, bytes_of, is_storable, text_of
from tests.fuzz.transport import Transport

streams = bytes_of(
    *(b"250 ok\r\n", b"250-more\r\n", b"550 no\n", b"354\r\n", b"421 bye\r\n", b"250 ", b"250-", b"550-"),
    *(b"\r\n", b"\n", b"\r", b"\0", b"\xed\xa0\x80", b"\xc3", "é".encode() * 600, b"x" * 33000, b"199 "),
)
cuts = st.lists(st.integers(0, 60) | st.integers(0, 70000), max_size=8)


def read(stream, cuts, owed):
    """The replies that a stream gives when it is cut into packets, and how the connection ends."""

    async def run():
        transport, replies = Transport(), []
        wire = Wire(transport)
        wire.send(b"", owed)
        for start, end in pairwise([0, *sorted(cuts), None]):
            transport.deliver(stream[start:end])
        wire.connection_lost(None)
        try:
            while True:
                replies.append(await wire.reply(1))
        except Ended as ended:
            return replies, ended.cause, ended.last_words

    return asyncio.run(run())


@budget
@given(streams, cuts, st.integers(0, 5))
def test_any_bytes_give_only_owed_replies_however_they_are_split(stream, cuts, owed):
    replies, cause, last_words = read(stream, cuts, owed)

    assert (replies, cause, last_words) == read(stream, [], owed)
    assert len(replies) <= owed
    last_lines = re.findall(rb"(?m)^([2-5]\d\d)(?: .*|\r)?\n", stream)
    assert [reply.code for reply in replies] == [int(code) for code in last_lines[: len(replies)]]
    for reply in filter(None, [*replies, last_words]):
        assert is_storable(reply.text)
        assert len(reply.text) <= 1000


lines = st.lists(st.text(st.characters(categories=["L", "N", "P"]), max_size=8), min_size=1, max_size=3)
codes = st.integers(200, 599).filter(lambda code: code != 421)


@budget
@given(st.lists(st.tuples(codes, lines), max_size=4), st.sampled_from(["\r\n", "\n"]), cuts)
@example([(250, ["é", "ü"]), (354, [""])], "\r\n", list(range(30)))
def test_well_formed_replies_are_all_read(said, end, cuts):
    stream = "".join(
        "".join(f"{code}-{text}{end}" for text in texts[:-1]) + f"{code} {texts[-1]}".rstrip() + end
        for code, texts in said
    )
    replies, _, _ = read(stream.encode(), cuts, len(said))
    assert replies == [Reply(code, " ".join(texts)) for code, texts in said]


WORDS = (
    *("5.7.1 ", "4.5.3 ", "4.2.2 ", "5.4.5 ", "too many ", "recipients ", "connections ", "messages "),
    *("daily ", "quota ", "rate limit ", "relay access denied ", "account suspended ", "timeout "),
    *("sender ", "not allowed ", "per session ", "user unknown ", "authentication required "),
)
refusals = st.sampled_from([421, 450, 451, 452, 503, 530, 550, 552, 554]) | st.integers(400, 599)


@budget
@given(st.sampled_from(Stage), refusals, text_of(*WORDS, *'<>@"\\.:', "://", "a." * 200, "<" * 200))
def test_any_refusal_gets_a_meaning_that_fits_its_stage(stage, code, text):
    meaning = judge(stage, Reply(code, text)).meaning

    assert code >= 500 or meaning is not Meaning.FATAL
    assert stage not in OPENING or meaning in (Meaning.HOLD, Meaning.THROTTLE)
