import pytest

from mailer.cli.summary import schedule, shown_settings
from mailer.config import Relay as RelaySettings
from mailer.config import Settings
from mailer.policy.backoff import Backoff
from tests.support.relay import Relay

LOGIN = {"smtp_username": "shop", "smtp_password": "hunter2"}


def failure(result):
    assert result.exit_code == 1
    (failed,) = [check for check in result.json["checks"] if check["status"] == "failed"]
    return f"{failed['detail']} {failed['advice']}"


async def test_a_good_setup(mailer, certificate, ca_file):
    async with Relay(starttls=certificate(), users={"shop": "hunter2"}) as relay:
        result = await mailer("check", smtp_url=relay.url, smtp_ca_file=ca_file, conections=5, **LOGIN)
    assert result.exit_code == 0
    for text in (
        "STARTTLS, logged in as shop",
        "PIPELINING",
        "schema is up to date",
        "fsync is off",
        "Did you mean MAILER_CONNECTIONS?",
        "3 s, 18 s, 83 s",
        "about 103 tries",
    ):
        assert text in result.stdout
    assert "hunter2" not in result.output
    assert relay.begun == []


async def test_it_warns_when_nobody_would_be_alerted(mailer, relay, sentry):
    for settings, status in [
        ({}, "warning"),
        ({"sentry_dsn": sentry.dsn}, "ok"),
        ({"metrics_listen": "127.0.0.1:9464"}, "ok"),
    ]:
        result = await mailer("check", "--json", smtp_url=relay.url, **settings)
        assert [c["status"] for c in result.json["checks"] if c["subject"] == "alerts"] == [status]
        assert result.exit_code == 0
    assert sentry.text == ""


async def test_every_setting_of_a_relay_in_a_file_is_shown(mailer, relay, tmp_path):
    file = tmp_path / "mailer.toml"
    file.write_text(f'connections = 7\n[relays.main]\nurl = "{relay.url}"\n')
    shown = (await mailer("check", "--json", config=file)).json["settings"]
    assert {f"relays.main.{field}" for field in RelaySettings.__struct_fields__} <= shown.keys()
    assert (shown["relays.main.connections"], shown["relays.main.tls"]) == (7, "off")


@pytest.mark.parametrize("form", ["u:hunter2@{}/d", "u@{}/d?password=hunter2"])
async def test_secrets_inside_urls_are_hidden(mailer, relay, form):
    await relay.stop()
    place = f"127.0.0.1:{relay.port}"
    result = await mailer(
        "check",
        database_url=f"postgresql://{form.format(place)}",
        smtp_url=f"smtp://shop:hunter2@{place}",
        sentry_dsn=f"http://hunter2@{place}/1",
    )
    assert "hunter2" not in result.output
    assert "PostgreSQL is running" in result.stdout
    assert "Check the host and port in MAILER_SMTP_URL" in result.stdout


@pytest.mark.parametrize(
    "url",
    [
        "postgres://u:a@hunter2/#@h/d",
        "postgres://u:a?hunter2@h",
        "postgres://h?password=a@hunter2",
        "password=hunter2",
    ],
)
def test_a_password_in_a_malformed_url_is_hidden(url):
    assert "hunter2" not in shown_settings(Settings(database_url=url))["MAILER_DATABASE_URL"]


async def test_no_schema(mailer, relay, empty_db):
    result = await mailer("check", "--json", smtp_url=relay.url, database_url=empty_db.url)
    assert "mailer migrate" in failure(result)


async def test_a_bad_or_missing_setting(mailer):
    assert "MAILER_SMTP_URL" in failure(await mailer("check", "--json"))
    assert "MAILER_LEASE_SECONDS" in failure(await mailer("check", "--json", lease_seconds="soon"))


async def test_tls_mistakes(mailer, relay, certificate, ca_file):
    async def advice(url, **settings):
        return failure(await mailer("check", "--json", smtp_url=url, **settings))

    async with Relay() as plain:  # Not the fixture, which may read the handshake as commands, and object.
        assert "does not start with TLS" in await advice(plain.url.replace("smtp:", "smtps:"))
    assert "offers no STARTTLS" in await advice(relay.url, smtp_tls="starttls")
    async with Relay(implicit_tls=certificate("other.test")) as secure:
        assert "may expect TLS" in await advice(secure.url.replace("smtps:", "smtp:"), timeout_seconds=0.5)
        assert "another name" in await advice(secure.url, smtp_ca_file=ca_file)
    async with Relay(starttls=certificate()) as secure:
        assert "Set MAILER_SMTP_CA_FILE" in await advice(secure.url, smtp_tls="starttls")


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("535 5.7.8 Authentication failed", "Check MAILER_SMTP_USERNAME and MAILER_SMTP_PASSWORD"),
        ("535 5.7.139 Authentication unsuccessful, basic authentication is disabled.", "use OAuth"),
        ("535 5.7.139 SmtpClientAuthentication is disabled for the Tenant.", "Authenticated SMTP"),
        ("534 5.7.9 Application-specific password required.", "put an app password"),
        ("454 4.7.0 Temporary authentication failure", "try again later"),
    ],
)
async def test_login_refusals(mailer, relay, reply, advice):
    relay.users = {"shop": "hunter2"}
    relay.on("auth", reply)
    assert advice in failure(await mailer("check", "--json", smtp_url=relay.url, **LOGIN))


@pytest.mark.parametrize(
    ("backoff", "tries", "seconds"),
    [
        (Backoff("polynomial", 3, 3600, 4, 1e6), 4, 3 + 18 + 83),
        (Backoff("exponential", 1, 4, None, 20), 8, 1 + 2 + 5 * 4),
        (Backoff("exponential", 1, 4, 5, 20), 5, 1 + 2 + 2 * 4),
        (Backoff("polynomial", 3, 0.5, None, 1e9), 2_000_000_001, 1e9),
        (Backoff("polynomial", 3, 3600, None, 0), 1, 0),
    ],
)
def test_the_retry_schedule(backoff, tries, seconds):
    plan = schedule(backoff)
    assert (plan.tries, plan.seconds) == (tries, seconds)
