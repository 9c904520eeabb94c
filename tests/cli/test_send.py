import pytest

from mailer.intake.addresses import addresses_of
from mailer.message import parse_address
from mailer.message.raw import split_message
from tests.support.ledger import once_each
from tests.support.relay import HANG_UP
from tests.support.workers import SLOW_RETRIES

SIMPLE = ("send", "--from", "hi@shop.example", "--to", "ann@example.com", "--text", "Hello")
EML = (
    b'From: "Shop, Inc." <hi@shop.example>\r\n'
    b'To: Team: "Doe, Ann" <ann@example.com>,\r\n bob@example.com;\r\n'
    b"Cc: cy@example.com (Cy, sales)\r\nBcc: di@example.com\r\nSubject: Hi\r\n\r\nTo: body@example.com\r\n"
)


async def test_options_arrive(mailer, db, workers, relay, tmp_path):
    (tmp_path / "bill.pdf").write_bytes(bytes(range(256)))
    result = await mailer(
        *("send", "--from", "Shop <hi@shop.example>", "--to", "Doe, Ann <ann@example.com>"),
        *("--cc", "bob@example.com; cy@example.com", "--bcc", "di@example.com", "--subject", "Grüße"),
        *("--text-file", "-", "--html", "<p>Hi", "--attach", tmp_path / "bill.pdf", "--header", "X-Run: a:b"),
        *("--queue", "shop", "--priority", "-2", "--tag", "bills", "--metadata", '{"n": 1}'),
        input="\ufeffHallo, Jörg".encode(),
    )
    await workers.drain(relay)
    assert relay.copies == once_each(f"{name}@example.com" for name in ("ann", "bob", "cy", "di"))
    message = relay.kept[0].message
    assert (message["Subject"], message["X-Run"]) == ("Grüße", "a:b")
    assert message.get_body(("plain",)).get_content().strip() == "Hallo, Jörg"
    (attachment,) = message.iter_attachments()
    assert (attachment.get_filename(), attachment.get_content()) == ("bill.pdf", bytes(range(256)))
    row = await db.message(int(result.stdout))
    assert (row["queue"], row["priority"], row["tag"], row["metadata"]) == ("shop", -2, "bills", '{"n": 1}')


async def test_a_repeated_key(mailer, db):
    first, second = [(await mailer(*SIMPLE, "--key", "k", "--json")).json for _ in range(2)]
    assert first == second
    assert await db.counts() == {"queued": 1}


async def test_an_eml_gives_the_envelope(mailer, workers, relay):
    await mailer("send", input=EML)
    await workers.drain(relay)
    assert relay.copies == once_each(f"{name}@example.com" for name in ("ann", "bob", "cy", "di"))
    assert relay.kept[0].sender == "hi@shop.example"
    assert relay.kept[0].data.endswith(EML.replace(b"Bcc: di@example.com\r\n", b""))


async def test_an_eml_with_no_from_gets_the_one_given(mailer, workers, relay):
    await mailer("send", "--from", "Jörg <j@shop.example>", input=EML.partition(b"\r\n")[2])
    await workers.drain(relay)
    assert relay.kept[0].message.get_all("From") == ["Jörg <j@shop.example>"]


async def test_two_runs_of_one_eml_are_two_mails(mailer, db):
    for _ in range(2):
        await mailer("send", input=b"Message-ID: <1@shop.example>\r\n" + EML)
    assert await db.counts() == {"queued": 2}


async def test_options_win_over_an_emls_headers(mailer, db):
    headers = b"X-Mailer-Queue: news\r\nX-Mailer-Priority: 5\r\nX-Mailer-Tag: spring\r\n"
    result = await mailer("send", "--queue", "shop", "--priority", 0, input=headers + EML)
    row = await db.message(int(result.stdout))
    assert (row["queue"], row["priority"], row["tag"]) == ("shop", 0, "spring")


async def test_options_replace_all_of_an_emls_recipients_and_say_so(mailer, db):
    result = await mailer("send", "--to", "me@example.com", input=EML)
    assert list(await db.recipients(int(result.stdout))) == ["me@example.com"]
    assert "not used" in result.stderr


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("To: undisclosed-recipients:;", ""),
        ("TO : a@x.test; b@x.test,,\nto: c@x.test", "a b c"),
        ('To: One: a@x.test;, "Two: too": b@x.test, c@x.test;', "a b c"),
        ("To: =?utf-8?q?Doe,_J=C3=B6rg?= <a@x.test>, Jörg <b@x.test>", "a b"),
        ('To: "Say \\"hi\\", (Ann" <a@x.test> (one (two, three)), b@x.test', "a b"),
    ],
)
def test_address_lists(header, expected):
    found = addresses_of(split_message(f"{header}\n\n".encode())[0], "To")
    assert [parse_address(text).spec for text in found] == [f"{name}@x.test" for name in expected.split()]


@pytest.mark.parametrize(
    ("arguments", "input", "message"),
    [
        (["send"], b"", "no content"),
        (["send"], b"Hello there\n", "does not start with a header"),
        (["send"], b"To: a@x.test\n\nHi", "--from"),
        (["send"], b"From: a@x.test\n\nHi", "no recipient"),
        (["send"], b"From: a@x.test\nTo: b@x.test c@x.test\n\nHi", "more than one address"),
        (["send"], b"From: a@x.test\nTo: b@x.test: c@x.test\n\nHi", "the To header"),
        (["send"], b"From: a@x.test\nTo: bob, c@x.test\n\nHi", "'bob'"),
        (["send"], b'From: a@x.test\nTo: "Bob <b@x.test>, <c@x.test>\n\nHi', "more than one address"),
        (["send"], b"From: a@x.test\nTo: b@x.test (Bob, c@x.test (Cy)\n\nHi", "the To header"),
        (["send"], (b"From a@x.test Thu Jan  1 00:00:00 2026\n" + EML + b"\n") * 2, "more than one message"),
        (["send", "--subject", "New"], EML, "cannot change an .eml"),
        ([*SIMPLE, "--cc", ""], b"", "--cc"),
        ([*SIMPLE, "--reply-to", "a@x.test", "--reply-to", "b@x.test"], b"", "only once"),
        ([*SIMPLE, "--header", "Bcc: a@x.test"], b"", "reserved"),
        ([*SIMPLE, "--send-at", "tomorrow"], b"", "--send-at"),
        ([*SIMPLE, "--metadata", "[" * 5000 + "]" * 5000], b"", "100 levels"),
        ([*SIMPLE, "--metadata", "[" * 500 + "]" * 500], b"", "100 levels"),
        ([*SIMPLE, "--attach", "missing.pdf"], b"", "missing.pdf"),
        ([*SIMPLE, "--html-file", "-"], b"\xff", "not UTF-8"),
    ],
)
async def test_bad_input_enqueues_nothing(mailer, db, arguments, input, message):
    result = await mailer(*arguments, input=input)
    assert (result.exit_code, await db.counts()) == (2, {})
    assert message in result.stderr


async def test_waiting_tells_each_outcome(mailer, workers, relay):
    relay.on("rcpt", "550 5.1.1 No such user", to="bad@example.com")
    relay.on("kept", HANG_UP, to="lost@example.com")
    workers.start(relay, **SLOW_RETRIES)
    assert (await mailer(*SIMPLE, "--wait")).exit_code == 0

    partial = await mailer(*SIMPLE, "--to", "bad@example.com", "--wait", "--json")
    assert (partial.exit_code, partial.json["status"]) == (3, "partial")
    assert [recipient["status"] for recipient in partial.json["recipients"]] == ["sent", "failed"]

    parked = await mailer(*SIMPLE, "--to", "lost@example.com", "--wait")
    assert parked.exit_code == 4
    assert "parked    lost@example.com" in parked.stdout


async def test_waiting_says_why_mail_is_still_queued(mailer, workers, relay):
    keyed = (*SIMPLE, "--key", "k", "--timeout", 0)
    untried = await mailer(*keyed)
    assert untried.exit_code == 5
    assert "No worker has tried it" in untried.stderr

    relay.on("rcpt", "450 4.2.0 Greylisted")
    await workers.drain(relay, **SLOW_RETRIES)
    assert "Greylisted" in (await mailer(*keyed)).stderr
    assert "scheduled for" in (await mailer(*SIMPLE, "--send-at", "2999-01-01", "--timeout", 0)).stderr


async def test_no_schema(mailer, empty_db):
    result = await mailer(*SIMPLE, database_url=empty_db.url)
    assert result.exit_code == 1
    assert "mailer migrate" in result.stderr


async def test_standard_input_cannot_be_both_bodies(db, mailer):
    addresses = ["--from", "hi@shop.example", "--to", "ann@example.com"]
    result = await mailer("send", *addresses, "--text-file", "-", "--html-file", "-", input=b"Hello")
    assert (result.exit_code, "only once" in result.stderr, await db.counts()) == (2, True, {})
