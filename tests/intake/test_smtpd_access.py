"""Logins, TLS and logs. Nothing here listens off loopback: a test that needs to pretends that it does."""

import asyncio
import base64
import smtplib
import ssl

import pytest

from mailer.errors import BadSetting
from mailer.intake.smtpd.access import Access
from tests.support.intake import PASSWORD, id_in, mail, submit


@pytest.fixture
def trust(ca_file):
    return ssl.create_default_context(cafile=ca_file)


@pytest.fixture
def pem(ca, tmp_path):
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "smtpd.pem")
    return tmp_path / "smtpd.pem"


@pytest.fixture
def exposed(monkeypatch):
    monkeypatch.setattr("mailer.intake.smtpd.access.is_loopback", lambda _: False)


async def send(port, *, tls=None, password=None, mechanism="PLAIN"):
    def converse():
        with smtplib.SMTP("127.0.0.1", port, "test") as client:
            if tls:
                client.starttls(context=tls)
            client.ehlo()
            if password:
                client.user, client.password = "grafana", password
                client.auth(mechanism, getattr(client, f"auth_{mechanism.lower()}"))
            client.sendmail("hi@shop.example", "ann@example.com", mail(body=b"A line\r\n" * 100_000))

    try:
        await asyncio.to_thread(converse)
    except smtplib.SMTPResponseException as error:
        return error.smtp_code
    return 250


async def test_loopback_takes_any_login_or_none(smtpd, workers, relay):
    port = (await smtpd()).port
    assert await send(port) == 250
    assert await send(port, password="anything") == 250
    assert await send(port, password="anything", mechanism="LOGIN") == 250
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 3}


async def test_on_loopback_a_password_is_required_if_set_and_tls_is_offered(smtpd, pem, trust, db, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    port = (await smtpd(smtpd_password_file=tmp_path / "password", smtpd_cert_file=pem)).port
    assert await send(port) == 530
    assert await send(port, password="wrong") == 535
    assert await send(port, password=PASSWORD) == 250
    assert await send(port, password=PASSWORD, tls=trust) == 250
    assert await db.counts() == {"queued": 2}


@pytest.mark.parametrize("bound", [["0.0.0.0"], ["::"], ["127.0.0.1", "192.0.2.1"], ["fe80::1%eth0"]])
def test_any_address_but_loopback_needs_both(bound, certificate):
    assert not Access().requires_tls(["127.0.0.1", "127.0.1.1", "::1"])
    assert Access(PASSWORD, certificate()).requires_tls(bound)
    with pytest.raises(BadSetting, match=r"set MAILER_SMTPD_CERT_FILE$"):
        Access(PASSWORD).requires_tls(bound)
    with pytest.raises(BadSetting, match=r"set MAILER_SMTPD_PASSWORD$"):
        Access(tls=certificate()).requires_tls(bound)


async def test_exposed_it_does_not_start_without_them(serve, exposed):
    with pytest.raises(BadSetting, match="needs TLS and a login"):
        await serve()


async def test_exposed_it_demands_tls_and_then_a_login(serve, exposed, certificate, trust, workers, relay):
    port = await serve(Access(PASSWORD, certificate()))
    assert await send(port) == 530
    assert await send(port, password=PASSWORD) == 530
    assert await send(port, tls=trust) == 530
    assert await send(port, tls=trust, password="wrong") == 535
    assert await send(port, tls=trust, password=PASSWORD) == 250
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}


async def test_commands_sent_before_the_handshake_are_not_obeyed_after_it(smtpd, connect, pem, trust):
    client = await connect((await smtpd(smtpd_cert_file=pem)).port)
    assert (await client.say("STARTTLS\r\nQUIT")).startswith("220")
    await client.writer.start_tls(trust, server_hostname="127.0.0.1")
    id_in(await client.send(mail()))


async def test_a_failed_handshake_is_logged_and_harms_nobody(smtpd, connect, pem):
    server = await smtpd(smtpd_cert_file=pem)
    client = await connect(server.port)
    await client.say("STARTTLS")
    client.writer.write(b"This is not TLS\r\n")
    await client.reader.read()
    id_in(await submit(server.port, mail()))
    assert await server.stop() == 0
    assert [line["event"] for line in server.logs] == ["tls_failed", "mail_enqueued", "smtpd_stopping"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"smtpd_password": "short"}, "at least 16"),
        ({"smtpd_password_file": "/dev/null"}, "at least 16"),
        ({"smtpd_password": PASSWORD, "smtpd_password_file": "/dev/null"}, "keep one"),
        ({"smtpd_cert_file": "missing.pem"}, "No such file"),
        ({"smtpd_cert_file": "/dev/null"}, "PEM certificate"),
        ({"smtpd_key_file": "/dev/null"}, "MAILER_SMTPD_CERT_FILE is not"),
        ({"database_url": "mysql://db"}, "MAILER_DATABASE_URL"),
    ],
)
async def test_a_bad_setting_stops_it(workers, settings, cause):
    process = await workers.command("smtpd", "--listen", "127.0.0.1:0", **settings)
    assert (process.exit_code, process.stderr.count("\n")) == (2, 1)
    assert cause in process.stderr


async def test_a_port_in_use_stops_it(smtpd, workers):
    process = await workers.command("smtpd", "--listen", f"127.0.0.1:{(await smtpd()).port}")
    assert process.exit_code == 2
    assert "in use" in process.stderr


async def test_the_log_holds_nothing_private(smtpd, connect):
    server = await smtpd(smtpd_password=PASSWORD, log_level="debug")
    client = await connect(server.port)
    await client.say("EHLO test")
    logins = [
        base64.b64encode(f"\0ann@example.com\0{each}".encode()).decode() for each in ("Wrong", PASSWORD)
    ]
    for line in (*(f"AUTH PLAIN {login}" for login in logins), "ann@example.com", "VRFY ann@example.com"):
        await client.say(line)
    id_in(await client.send(mail("X-Mailer-Idempotency-Key: ann@example.com")))
    await client.send(mail("X-Mailer-Idempotency-Key: ann@example.com"), to=["bob@example.com"])
    await client.send(mail("X-Mailer-Expires: ann@example.com"))
    await client.send(mail(), to=["ann@@example.com"])
    client.close()
    await server.stop()
    assert {"login_refused", "mail_enqueued", "mail_refused"} <= {line["event"] for line in server.logs}
    for private in ("ann@", "bob@", "hi@", "Welcome", "Hello", "Wrong", PASSWORD, *logins):
        assert private not in server.stdout + server.stderr


async def test_a_mechanism_may_be_named_in_lower_case(smtpd, connect):
    client = await connect((await smtpd()).port)
    await client.say("ehlo shop.example")
    assert (await client.say("auth plain AGFubgBzZWNyZXQ=")).startswith("235")
