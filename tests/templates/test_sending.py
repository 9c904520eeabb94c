"""Templated mail, as the relay keeps it."""

import contextlib
import html
import json
import random
from base64 import b64encode

import pytest

from mailer.store import content
from mailer.store.database import Database
from mailer.store.migrations import migrate
from mailer.worker.relay.loader import Loader
from mailer.worker.relay.templates import TemplateCache
from tests.support.database import claim_request
from tests.support.waiting import eventually
from tests.support.workers import Workers

AWKWARD = [
    *"<>&\"'.{}\\\r\n\t =%",
    "{{a}}",
    '{{"{{"}}',
    "\r\n.\r\n",
    "\r\nBcc: x@example.com",
    "=?utf-8?q?a?=",
]
AWKWARD += ["&amp;", "cid:logo", "\u2028", "\ufeff", "é", "😀", "x" * 1000]
PARTS_OF_TEXT = ["Hello ", "}}", "{ ", "é\n", "\n.", "&lt;", "<p>", '<a href="x">', "\r"]
NAMES = ["a", "b", "prénom"]


def file(name, data, **more):
    return {"filename": name, "content": b64encode(data).decode(), **more}


def reading(kept):
    """Every part's headers and bytes, less what differs between any two messages."""
    unique = ("message-id", "date", "x-mailer-token")
    return [
        (
            sorted(
                pair
                for pair in part.raw_items()
                if pair[0].lower() not in unique and "boundary=" not in pair[1]
            ),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in kept.message.walk()
    ]


def any_value(rng):
    """PostgreSQL stores every character but NUL and the surrogates."""
    planes = [(1, 0x80), (0x80, 0xD800), (0xE000, 0x110000)]
    return "".join(
        rng.choice(AWKWARD) if rng.random() < 0.5 else chr(rng.randrange(*rng.choice(planes)))
        for _ in range(rng.randrange(8))
    )


class AnyText:
    """A template's text, and the same as an application would fill it in."""

    def __init__(self, rng):
        self._pieces = ["Hi ", *rng.choices([*PARTS_OF_TEXT, *NAMES, *NAMES, "{{"], k=rng.randrange(12))]
        spellings = {name: rng.choice(["{{%s}}", "{{ %s }}"]) % name for name in NAMES} | {"{{": '{{"{{"}}'}
        self.source = "".join(spellings.get(piece, piece) for piece in self._pieces)

    def filled(self, values, escape=str):
        return "".join(escape(values[piece]) if piece in NAMES else piece for piece in self._pieces)


async def test_it_reads_back_the_same_as_mail_that_the_application_filled_in(db, relay, workers):
    rng, pairs = random.Random(1), []
    files = [file("logo.png", b"\x89PNG", content_id="logo"), file("é.txt", "é\n.".encode())]
    files.append(file("a.eml", b"Subject: Inner\n\n.dot\n"))
    files.append(file("a.ics", b"BEGIN:VCALENDAR\r\nMETHOD:REQUEST\r\nEND:VCALENDAR\r\n"))
    for _ in range(30):
        subject, text, page, note = (AnyText(rng) for _ in range(4))
        shared = rng.sample(files, rng.randrange(3))
        parts = {"subject": subject.source, "text_body": text.source, "html_body": page.source}
        headers = {"X-Note": note.source, "List-Unsubscribe": "<https://shop.example/{{b}}>"}
        await db.save_template("any", **parts, headers=headers, attachments=shared)
        for _ in range(10):
            values, own = {name: any_value(rng) for name in NAMES}, rng.sample(files, rng.randrange(2))
            values["b"] = values["b"].replace("x" * 1000, "x")  # No line of a header could hold it.
            templated = await db.enqueue(template="any", vars=values, attachments=own)
            by_hand = await db.enqueue(
                subject=subject.filled(values),
                text_body=text.filled(values),
                html_body=page.filled(values, html.escape),
                headers={
                    "X-Note": note.filled(values),
                    "List-Unsubscribe": f"<https://shop.example/{values['b']}>",
                },
                attachments=shared + own,
            )
            pairs.append((templated, by_hand))

    await workers.drain(relay)

    assert await db.counts() == {"sent": 600}
    ids = dict(await db.fetch("SELECT message_id_header, id FROM mailer.messages"))
    kept = {ids[each.message["Message-ID"]]: each for each in relay.kept}
    for templated, by_hand in pairs:
        assert reading(kept[templated]) == reading(kept[by_hand])
        assert (kept[templated].recipients, kept[templated].message["Bcc"]) == (["ann@example.com"], None)


async def test_a_value_that_is_no_string_reads_as_postgresql_writes_it(db, relay, workers):
    vars = '{"a": 1.50, "b": 1e30, "c": true, "d": {"x":["é",null]}, "e": "1.50"}'
    await db.save_template("any", subject="{{a}}", text_body="{{a}} {{b}} {{c}} {{d}} {{e}}")
    await db.enqueue(template="any", vars=vars)

    await workers.drain(relay)

    message = relay.kept[0].message
    assert message["Subject"] == "1.50"
    assert message.get_content() == f'1.50 1{"0" * 30} true {{"x": ["é", null]}} 1.50'


async def test_a_rows_own_headers_replace_the_templates_and_are_not_filled_in(db, relay, workers):
    await db.save_template("any", text_body="Hi", headers={"X-A": "{{a}}", "X-B": "{{a}}", "X-C": "{{c}}"})
    await db.enqueue(
        template="any", vars={"a": "1", "c": ""}, headers={"x-b": "{{a}}", "Message-ID": "<a@b>"}
    )

    await workers.drain(relay)

    message = relay.kept[0].message
    assert [message.get_all(name) for name in ("X-A", "X-B", "X-C", "Message-ID")] == [
        ["1"],
        ["{{a}}"],
        None,
        ["<a@b>"],
    ]


async def test_it_is_list_mail_only_if_the_header_is_not_left_out(db, relay, workers):
    await db.execute("INSERT INTO mailer.suppressions (address, only_lists) VALUES ('ann@example.com', true)")
    await db.save_template("any", text_body="Hi", headers={"list-unsubscribe": "{{link}}"})
    ids = [await db.enqueue(template="any", vars={"link": link}) for link in ("https://shop.example/u", " ")]

    await workers.drain(relay)

    assert [await db.status(id) for id in ids] == ["cancelled", "sent"]
    assert [each.message["List-Unsubscribe"] for each in relay.kept] == [None]


@pytest.mark.parametrize("value", ["small", "large" * 100_000], ids=["small", "large"])
async def test_a_large_attachment_is_loaded_once_and_reaches_everybody(db, any_relay, workers, value):
    data = random.Random(0).randbytes(1_200_000)
    await db.save_template("any", text_body="{{x}}", attachments=[file("a.pdf", data)])
    await db.enqueue_each([f"{n}@example.com" for n in range(12)], template="any", vars={"x": value})
    worker = workers.start(any_relay, connections=4)
    await eventually(db.counts, {"sent": 12})
    await db.execute("UPDATE mailer.template_version SET attachments = NULL")  # A new load would show.

    await db.wait_for(await db.enqueue(template="any", vars={"x": value}), "sent")

    assert await worker.stop() == 0
    assert len(any_relay.kept) == 13
    for message in (each.message for each in any_relay.kept):
        assert message.get_body().get_content() == value
        assert [each.get_content() for each in message.iter_attachments()] == [data]


async def test_a_worker_does_not_take_a_new_version_for_one_that_had_its_number(db, relay, workers):
    """A restored database gives its numbers out again."""
    workers.start(relay)
    for text in ("Before", "After"):
        await db.execute("TRUNCATE mailer.template_version RESTART IDENTITY")
        assert await db.save_template("any", text_body=text) == 1
        await db.wait_for(await db.enqueue(template="any"), "sent")

    assert [each.message.get_content().strip() for each in relay.kept] == ["Before", "After"]


async def test_the_cache_keeps_what_was_used_last_within_its_bytes(db):
    for name, size in {"a": 40_000, "b": 40_000, "c": 40_000, "huge": 200_000}.items():
        await db.save_template(name, text_body=name * (size // len(name)))
        await db.enqueue(template=name)
    claim = "SELECT (content).template_stamp, (lease).token FROM mailer.claim($1)"
    a, b, c, huge = await db.fetch(claim, await claim_request(db, 4))

    with contextlib.closing(Database(db.url)) as database:
        cache = TemplateCache(Loader(database, db.url), most_bytes=100_000)
        for each in (a, b, a, c):
            await cache.load(*each)
        assert [stamp in cache for stamp, _ in (a, b, c)] == [True, False, True]

        assert (await cache.load(*huge)).text_body.fill({}) == b"huge" * 50_000
        assert huge[0] not in cache
        await db.execute("SELECT mailer.cancel(id, 'No') FROM mailer.messages")
        assert await content.load_template(database, b[1]) is None


async def test_mail_whose_template_cannot_be_used_fails_alone(db, relay, workers):
    await db.save_template("bad", text_body="Hi", attachments=[file("a", b"", content_type="no type")])
    await db.save_template("lost", text_body="Hi")
    bad = await db.enqueue(template="bad")
    lost = await db.enqueue(template="lost", attachments=[file("a.txt", b"Not without its body")])
    good = await db.enqueue()
    await db.execute("DELETE FROM mailer.template_version WHERE name = 'lost'")

    await workers.drain(relay)

    assert [(await db.message(id))["cause"] for id in (bad, lost, good)] == [
        "bad message",
        "content erased",
        None,
    ]
    assert len(relay.kept) == 1


async def test_neither_values_nor_the_templates_words_reach_the_log(db, relay, workers, sentry):
    relay.on("dot", "550 5.7.1 Sending quota exceeded by swordfish and marmalade")
    await db.save_template("any", text_body="Your marmalade is {{word}}")
    await db.enqueue(template="any", vars={"word": "swordfish"})

    worker = workers.start(relay, sentry_dsn=sentry.dsn, log_level="debug")
    await eventually(lambda: "exceeded by" in worker.stderr)
    await worker.stop()

    told = worker.stderr + json.dumps(sentry.events)
    assert "swordfish" not in told and "marmalade" not in told


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "WIN1252"])
async def test_it_works_in_a_database_that_is_not_in_utf8(databases, relay, tmp_path, encoding):
    bad_byte = r"convert_from('\201'::bytea, getdatabaseencoding()::text)"
    async with databases.create_in(encoding) as db:
        await migrate(db.url)
        await db.save_template("any", subject="{{prénom}}", text_body="Grüße, {{prénom}}")
        await db.enqueue(template="any", vars='{"prénom": "Zoë"}')
        await db.save_template("other", text_body="{{name}}")
        await db.execute(
            f"""SELECT mailer.enqueue('hi@shop.example', '{{bad@example.com}}', template => 'other',
                vars => jsonb_build_object('name', {bad_byte}))"""
        )
        with pytest.raises(Exception, match="no UTF-8 form"):
            await db.execute(f"SELECT mailer.save_template('bad', text_body => {bad_byte})")
        with contextlib.closing(Workers(db.url, tmp_path)) as workers:
            await workers.drain(relay)
        assert await db.counts() == {"sent": 1, "failed": 1}

    message = relay.kept[0].message
    assert (message["Subject"], message.get_content()) == ("Zoë", "Grüße, Zoë")
