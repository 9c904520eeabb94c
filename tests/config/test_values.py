"""Settings as people type them. Nothing here connects to a relay."""

import pytest

from mailer import config
from mailer.cli.summary import shown_settings
from mailer.config import names
from mailer.errors import BadSetting
from mailer.message.echo import ECHOES
from mailer.policy.hosts import PROVIDERS
from mailer.telemetry.sentry import Sentry
from tests.config.conftest import DATABASE

BASE = DATABASE | {"MAILER_SMTP_URL": "smtp://mail.example.com"}
RELAY = '[relays.default]\nurl = "smtp://mail.example.com"\n'
CREDENTIALS = ("USERNAME", "PASSWORD", "SECRET", "REFRESH_TOKEN")


def in_force(environ):
    kinds = (config.WebSettings, config.ListenerSettings, config.SmtpdSettings, config.SendmailSettings)
    others = [config.load_for(kind, environ) for kind in kinds]
    return names.in_force(config.load(environ), *others)


@pytest.mark.parametrize(
    ("field", "typed", "value"),
    [
        ("timeout_seconds", "30s", 30),
        ("retry_max_seconds", "5m", 300),
        ("keep_content_seconds", "7d", 604800),
        ("keep_history_seconds", "Forever", "none"),
        ("give_up_seconds", "345600 (4 days)", 345600),
        ("log_level", "WARN", "warning"),
        ("log_level", "critical", "error"),
        ("rate_limit", "10000/24h", "10000/24h"),
        ("rate_limit", "off", "none"),
        ("max_connections", "unlimited", "none"),
        ("max_attempts", "1,000", 1000),
        ("max_attempts", "None", None),
        ("sentry_monitor", "off", None),
        ("sentry_monitor", "false", None),
        ("metrics_listen", "OFF", None),
        ("tls", "true", "starttls"),
        ("tls", "false", "off"),
        ("ca_file", "false", None),
    ],
)
def test_a_variable_and_a_key_are_read_alike(with_file, field, typed, value):
    name = names.variable(field)
    assert in_force(BASE | {name: f" {typed}\r\n"})[name] == value
    line = f"{field} = {typed if typed in ('true', 'false') else repr(typed)}\n"
    assert in_force(with_file(RELAY + line if field in names.SMTP else line + RELAY))[name] == value


def test_a_variable_turns_off_what_the_file_set(with_file):
    environ = with_file('sentry_monitor = "mail"') | {"MAILER_SENTRY_MONITOR": "off"}
    assert config.load(environ).sentry_monitor is None


@pytest.mark.parametrize(
    ("url", "tls"), [("smtp://127.0.0.1", "starttls"), ("smtps://mail.example.com", "implicit")]
)
def test_tls_true_fits_either_scheme(url, tls):
    assert in_force(BASE | {"MAILER_SMTP_URL": url, "MAILER_SMTP_TLS": "true"})["MAILER_SMTP_TLS"] == tls


@pytest.mark.parametrize("password", ["none", "off", '"quoted"', "a #b"])
def test_a_password_is_taken_as_it_is(password):
    login = {"MAILER_SMTP_USERNAME": "shop", "MAILER_SMTP_PASSWORD": password}
    assert config.load(BASE | login).relays["default"].password == password


def test_variables_without_a_key_can_be_off_too(monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", "off")
    assert not Sentry().is_on
    assert config.load(BASE | {"MAILER_CONFIG": "none"}) == config.load(BASE)


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("MAILER_TIMEOUT_SECONDS", "none", "such as 30s"),
        ("MAILER_TIMEOUT_SECONDS", "0", "more than 0"),
        ("MAILER_RETRY_MAX_SECONDS", "1e-320", "at least 1ms"),
        ("MAILER_TIMEOUT_SECONDS", "30 # seconds", "comment"),
        ("MAILER_LEASE_SECONDS", "2d", "0.1 to 86400"),
        ("MAILER_KEEP_CONTENT_SECONDS", "false", "could mean either"),
        ("MAILER_KEEP_HISTORY_SECONDS", "6M", "minutes or months"),
        ("MAILER_KEEP_HISTORY_SECONDS", "6m,", "minutes or months"),
        ("MAILER_KEEP_HISTORY_SECONDS", "+6m", "minutes or months"),
        ("MAILER_RATE_LIMIT", ",", "no rate"),
        ("MAILER_SMTP_URL", "smtp://shop:secret@mail.example.com # ask ops@example.org", "comment"),
        ("MAILER_SMTP_CA_FILE", "/etc/ca.pem # ours", "comment"),
        ("MAILER_SMTP_TLS", "None", "starttls, on, off or auto"),
        ("MAILER_METRICS_LISTEN", ":9464", "0.0.0.0 for all"),
        ("MAILER_METRICS_LISTEN", "127.0.0.1:65536", "host:port"),
    ],
)
def test_a_refusal_names_the_variable_and_the_cause(name, typed, cause):
    with pytest.raises(BadSetting, match=f"^{name} .*{cause}"):
        config.load(BASE | {name: typed})


@pytest.mark.parametrize("name", [name for name in names.variables() if not name.endswith(CREDENTIALS)])
def test_quotes_from_an_env_file_are_named(name, monkeypatch):
    monkeypatch.setenv("SENTRY_DSN", "http://key@127.0.0.1/1")
    for typed in ('"s3cr3t"', "'s3cr3t'\r"):
        monkeypatch.setenv(name, typed)
        with pytest.raises(BadSetting, match=f"^{name} has quotes") as caught:
            Sentry() if name.startswith("SENTRY_") else in_force(BASE | {name: typed})
        assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("MAILER_CONFIG", RELAY + 'password = "s3cr3t"'),
        ("MAILER_SMTP_CLIENT_KEY_FILE", "-----BEGIN PRIVATE KEY----- s3cr3t -----END PRIVATE KEY-----"),
    ],
)
def test_what_a_file_holds_is_not_shown_as_its_path(name, typed):
    with pytest.raises(BadSetting, match=f"^{name} .*give its path") as caught:
        config.load(BASE | {name: typed})
    assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\ntimeout_seconds = 30s", r'line 3.*quotes, as in "30s"'),
        ("connections = true\n" + RELAY, "connections must be a whole number"),
        (RELAY + "rate_limit = ['30/m']", "one value"),
        (RELAY + "password = 1_000", "password must be text, in quotes"),
        (RELAY + "log_level = 'debug'", "belongs at the top"),
        ("url = 'smtp://mail.example.com'", r"belongs under \[relays.NAME\]"),
        ("MAILER_LOG_LEVEL = 'debug'", "did you mean log_level"),
        ("a = " + "[" * 5000, "MAILER_CONFIG"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_mistake_in_the_file_is_named(with_file, text, cause):
    with pytest.raises(BadSetting, match=cause):
        config.load(with_file(text))


def test_a_command_minds_only_its_own_mistakes(with_file):
    environ = with_file("password = 'x'\nretry_curv = 1\nweb_pasword = 'x'")
    assert config.load_for(config.ListenerSettings, environ).events_listen == "127.0.0.1:8026"
    with pytest.raises(BadSetting, match="did you mean web_password"):
        config.load_for(config.WebSettings, environ)
    assert config.load(BASE | {"MAILER_WEB_LISTEN": "8025"}) == config.load(BASE)


HOSTS = {
    "ses": [
        *("email-smtp.eu-west-1.amazonaws.com", "Email-SMTP.ap-southeast-3.amazonaws.com."),
        *("email-smtp-fips.us-gov-west-1.amazonaws.com", "email-smtp.us-east-1.api.aws"),
        *("email-smtp.cn-north-1.amazonaws.com.cn", "email-smtp.eusc-de-east-1.amazonaws.eu"),
        "vpce-0123-abcd.email-smtp.us-east-1.vpce.amazonaws.com",
    ],
    "postmark": ["smtp.postmarkapp.com", "smtp-broadcasts.postmarkapp.com"],
    "sendgrid": ["smtp.sendgrid.net", "smtp.eu.sendgrid.net"],
    "mailgun": ["smtp.mailgun.org", "smtp.eu.mailgun.org"],
    None: ["smtp.office365.com", "smtp.sendgrid.net.example", "ec2-1.eu-west-1.amazonaws.com", "127.0.0.1"],
}


@pytest.mark.parametrize(("host", "provider"), [(h, p) for p, hosts in HOSTS.items() for h in hosts])
def test_the_provider_follows_the_host_unless_it_is_set(host, provider):
    def shown(typed):
        environ = DATABASE | {"MAILER_SMTP_URL": f"smtp://{host}:587", "MAILER_SMTP_PROVIDER": typed}
        return shown_settings(config.load(environ))["MAILER_SMTP_PROVIDER"]

    assert [shown(typed) for typed in ("", "auto", "none", "Mailgun")] == [
        provider,
        provider,
        None,
        "mailgun",
    ]


def test_each_provider_has_a_header():
    assert set(PROVIDERS) == ECHOES.keys()
