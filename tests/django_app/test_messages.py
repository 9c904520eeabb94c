"""What arrives. Most tests run twice: composed by the worker, and by Django, as a subclass's message is."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.client.recipes import recipes
from tests.support.ledger import once_each

FILE = bytes(range(256))


@pytest.fixture(params=["columns", "raw"])
def send(request, project, db, relay, workers):
    """Runs code that has the class `Mail`, and then a worker."""

    async def send(code):
        kind = (
            "Mail = EmailMultiAlternatives"
            if request.param == "columns"
            else "class Mail(EmailMultiAlternatives): ..."
        )
        result = await project.run(f"\n        {kind}{code}")
        await workers.drain(relay)
        assert await db.fetchval(
            "SELECT bool_and((raw IS NULL) = $1) FROM mailer.outbox", request.param == "columns"
        )
        return result

    return send


async def test_the_recipe(project, db, relay, workers):
    (project.directory / "invoice.pdf").write_bytes(FILE)

    ids = [int((await project.run(*recipes()["Sending"])).stdout) for _ in range(2)]
    await workers.drain(relay)

    [mail] = relay.kept
    assert [part.get_content() for part in mail.message.iter_attachments()] == [FILE]
    assert ids == [await db.fetchval("SELECT id FROM mailer.messages WHERE expires_at > now()")] * 2


async def test_everything_arrives_through_a_7_bit_relay_and_no_secret_with_it(send, relay):
    relay.extensions = ()

    await send("""
        from django.utils.translation import gettext_lazy, override
        from django.utils.text import format_lazy as lazy
        message = Mail(
            gettext_lazy("Password reset"), lazy("Grüße\\n.\\nFrom here = {}\\n", "é" * 900),
            lazy("Shöp <hi@shop.example>"), [lazy("Änn <ann@example.com>")], cc=["bob@bücher.example"],
            bcc=[lazy("secret@example.com"), ""], reply_to=["help@shop.example"],
            headers={"X-Order": lazy("7")})
        message.attach_alternative("<p>Grüße</p>", "text/html")
        message.attach("Übersicht.pdf", bytes(range(256)))
        message.attach("notes.txt", "Grüße")
        with override("de"):
            message.send()
    """)

    [mail] = relay.kept
    assert relay.copies == once_each(["ann@example.com", "bob@xn--bcher-kva.example", "secret@example.com"])
    assert mail.data.isascii() and b"secret" not in mail.data
    message = mail.message
    assert [message[name] for name in ("Subject", "From", "To", "Reply-To", "X-Order")] == [
        *(
            "Passwort zurücksetzen",
            "Shöp <hi@shop.example>",
            "Änn <ann@example.com>",
            "help@shop.example",
            "7",
        )
    ]
    assert message["Message-ID"].endswith("@shop.example>")
    assert message.get_body(["plain"]).get_content().splitlines() == [
        "Grüße",
        ".",
        "From here = " + "é" * 900,
    ]
    assert message.get_body(["html"]).get_content().strip() == "<p>Grüße</p>"
    pdf, notes = message.iter_attachments()
    assert (pdf.get_filename(), pdf.get_content_type(), pdf.get_content()) == (
        "Übersicht.pdf",
        "application/pdf",
        FILE,
    )
    assert notes.get_content().strip() == "Grüße"


async def test_headers_set_columns_and_are_not_sent(send, db, relay):
    result = await send("""
        from datetime import UTC, datetime
        headers = {
            "X-Mailer-Queue": "shop", "x-mailer-tag": "Grüße", "X-Mailer-Priority": -5,
            "X-Mailer-Idempotency-Key": "k" * 300, "X-Mailer-Expires": datetime(2999, 1, 2, 3, 4, 5, 6, UTC)}
        for _ in range(2):
            message = Mail("Hi", "Hello", to=["ann@example.com"], headers=headers)
            assert message.send() == 1 and len(message.extra_headers) == 5
            print(message.mailer_id)
        for name, value in {"Key": "1", "Tag": "a\\nX-Mailer-Queue: b", "Expires": "soon"}.items():
            with raises(ValueError, match=f"X-Mailer-{name}"):
                Mail("Hi", "Hello", to=["bob@example.com"], headers={f"X-Mailer-{name}": value}).send()
        with raises(ValueError):
            Mail("Hi\\nBcc: eve@example.com", "Hello", to=["bob@example.com"]).send()
    """)

    [(id, *row)] = await db.fetch(
        "SELECT id, queue, tag, priority, idempotency_key, expires_at FROM mailer.outbox"
    )
    assert row == ["shop", "Grüße", -5, "k" * 300, datetime(2999, 1, 2, 3, 4, 5, 6, UTC)]
    assert result.stdout.split() == [str(id)] * 2
    [mail] = relay.kept
    assert [name for name in mail.message if name.lower().startswith("x-mailer")] == ["X-Mailer-Token"]


async def test_an_international_address_gets_its_mail(send, relay):
    await send("""
        Mail("Hi", "Hello", to=["jörg@example.com"]).send()
    """)

    assert relay.copies == {"jörg@example.com": 1}


async def test_what_the_columns_cannot_say_is_sent_as_django_writes_it(project, relay, workers):
    relay.extensions = ()
    await project.run("""
        from email.message import MIMEPart
        from email.mime.image import MIMEImage
        own = {"From": "boss@shop.example", "To": "all@example.com", "Message-ID": "<own@shop.example>",
               "Date": "Fri, 01 Jan 2027 00:00:00 +0000"}
        for name, value in own.items():
            to(name.lower(), headers={name: value}).send()
        EmailMessage("Only a subject", to=["empty@example.com"]).send()
        EmailMessage("=?utf-8?q?Gr=C3=BC=C3=9Fe?=", "Hello", to=["encoded@example.com"]).send()
        to("reply", reply_to=["Doe, John"]).send()
        if django.VERSION < (6, 0):
            image = MIMEImage(b"PNG", "png")
            to("bcc", headers={"Bcc": "secret@example.com"}).send()
        else:
            image = MIMEPart()
            image.set_content(b"PNG", "image", "png")
        image["Content-ID"] = "<logo>"
        to("inline", attachments=[image]).send()
        latin = EmailMessage("Hi", "Grüße", to=["latin@example.com"])
        latin.encoding = "iso-8859-1"
        latin.send()
        inner = EmailMessage("Inner", "Grüße", headers={"Message-ID": "<in@shop.example>"})
        to("forward", attachments=[("inner.eml", inner, "message/rfc822")]).send()
    """)
    await workers.drain(relay)

    got = {mail.recipients[0].partition("@")[0]: mail.message for mail in relay.kept}
    assert got["from"]["From"] == "boss@shop.example" and {m.sender for m in relay.kept} == {
        "hi@shop.example"
    }
    assert got["encoded"]["Subject"] == "Grüße"
    assert got["to"]["To"] == "all@example.com"
    assert got["message-id"].get_all("Message-ID") == ["<own@shop.example>"]
    assert got["date"]["Date"].datetime == datetime(2027, 1, 1, tzinfo=UTC)
    assert got["empty"]["Subject"] == "Only a subject" and "reply" in got
    assert [part["Content-ID"] for part in got["inline"].iter_attachments()] == ["<logo>"]
    assert got["latin"].get_content().strip() == "Grüße"
    assert list(got["forward"].walk())[-1].get_content().strip() == "Grüße"
    assert not any(b"secret" in mail.data for mail in relay.kept)


async def test_a_subclass_decides_who_gets_it(project, relay, workers):
    await project.run("""
        class Diverted(EmailMessage):
            def recipients(self):
                return ["bob@example.com", "archive@shop.example"]
        Diverted("Hi", "Hello", to=["ann@example.com"], cc=["bob@example.com"], bcc=["cy@example.com"]).send()
    """)
    await workers.drain(relay)

    assert relay.copies == once_each(["bob@example.com", "archive@shop.example"])
    [mail] = relay.kept
    assert mail.message["To"] == "ann@example.com" and b"archive" not in mail.data


async def test_enums_a_timedelta_and_a_calendar_mean_what_they_say(project, db, relay, workers):
    await project.run("""
        import datetime, enum
        class Word(str, enum.Enum):  # Its str() is "Word.SHOP".
            SHOP = "shop"
        headers = {"X-Mailer-Queue": Word.SHOP, "X-Mailer-Expires": datetime.timedelta(days=400, hours=1)}
        EmailMessage("Hi", Word.SHOP, to=["ann@example.com"], headers=headers).send()
        to("bob", attachments=[("a.ics", b"BEGIN:VCALENDAR\\nMETHOD:REQUEST\\n", "application/ics")]).send()
    """)
    await workers.drain(relay)

    row = await db.fetchrow("SELECT queue, expires_at - created_at FROM mailer.outbox ORDER BY id")
    assert row[0] == "shop" and abs(row[1] - timedelta(days=400, hours=1)) < timedelta(minutes=1)
    got = {mail.recipients[0]: mail.message for mail in relay.kept}
    assert got["ann@example.com"].get_content().strip() == "shop"
    assert "text/calendar" not in [part.get_content_type() for part in got["bob@example.com"].walk()]


async def test_enqueue_takes_djangos_connection_and_no_query_log_shows_the_mail(project, db, relay, workers):
    await project.run("""
        from mailer import enqueue
        connection.force_debug_cursor = True
        with transaction.atomic():
            enqueue(connection, from_addr="hi@shop.example", to_addrs="ann@example.com", text_body="Hello")
            to("bob").send()
        assert "Hello" not in str(connection.queries)
    """)
    await workers.drain(relay)

    assert relay.copies == once_each(["ann@example.com", "bob@example.com"])


async def test_on_psycopg2(project, old_db, empty_db):
    project.configure("import sys; sys.modules['psycopg'] = None")

    await project.manage("migrate", DATABASE_URL=empty_db.url)
    await project.run(
        """
        assert connection.Database.__name__ == "psycopg2"
        to("new", attachments=[("a.pdf", b"%PDF")]).send()
        with transaction.atomic():
            mail_admins("Trouble", "Look.")
            transaction.set_rollback(True)
        """,
        DATABASE_URL=empty_db.url,
    )

    new = "SELECT count(*) FROM mailer.recipients WHERE address IN ('new@example.com', 'admin@shop.example')"
    assert await old_db.fetchval(new) == 2
