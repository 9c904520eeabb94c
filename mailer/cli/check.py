"""`mailer check`"""

import asyncio
import contextlib
import copy
import sys
from collections.abc import Iterator
from typing import Literal

import click
import msgspec

from mailer import config
from mailer.cli import advice, handshake, summary
from mailer.cli.output import json_option, plain, print_json
from mailer.config.relay import is_loopback
from mailer.config.values import WHO_KEEPS_QUOTES
from mailer.errors import BadSetting, MailerError
from mailer.policy.stored import Stored
from mailer.smtp.connecting import Connector, NotConnected
from mailer.store import schema, server
from mailer.store import settings as stored_settings
from mailer.store.database import Database, DatabaseError
from mailer.telemetry.sentry import Sentry

_PATIENCE_SECONDS = 15.0  # A person is waiting, and a port that expects TLS never greets.
_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_TLS = {"implicit": "TLS", "starttls": "STARTTLS", "off": "no TLS"}


class Finding(msgspec.Struct):
    status: Literal["ok", "warning", "failed"]
    subject: str
    detail: str
    advice: str | None = None


@click.command()
@json_option
def check(as_json: bool) -> None:
    """Try the database and each relay without sending, and show the settings in force.

    The exit code is 1 if anything failed.
    """
    findings = [
        Finding("warning", "settings", f"{name} is not a setting", f"Did you mean {meant}?")
        for name, meant in config.unknown_variables().items()
    ]
    fix = f"Remove them, unless they belong to it. {WHO_KEEPS_QUOTES}."
    findings += [
        Finding("warning", "settings", f"{name} has quotes round its value", fix)
        for name in config.quoted_variables()
    ]
    shown, retries = {}, None
    try:
        settings = config.load()
        kinds = config.WebSettings, config.ListenerSettings, config.SmtpdSettings, config.SendmailSettings
        others = [config.load_for(kind) for kind in kinds]
        shown, retries = summary.shown_settings(settings, *others), summary.schedule(settings.backoff)
        findings += asyncio.run(_try_all(settings))
        findings.append(_alerting(settings))
        if settings.guard:
            findings.append(Finding("warning", "guard", str(settings.guard)))
    except BadSetting as error:
        findings.append(Finding("failed", "settings", str(error)))
    ok = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": ok, "checks": findings, "settings": shown, "retries": retries})
    else:
        _print(shown, retries, findings)
    sys.exit(0 if ok else 1)


def _alerting(settings: config.Settings) -> Finding:
    ways = {"Sentry": Sentry().is_on, "Prometheus": settings.metrics_listen}
    if used := [name for name, is_set in ways.items() if is_set]:
        return Finding("ok", "alerts", f"set up for {' and '.join(used)}; none was sent")
    fix = "Set SENTRY_DSN on the workers, or MAILER_METRICS_LISTEN for Prometheus."
    return Finding("warning", "alerts", "none are set up, so nobody is told when mail fails or stops", fix)


async def _try_all(settings: config.Settings) -> list[Finding]:
    relays = [_try_relay(name, relay) for name, relay in settings.relays.items()]
    groups = await asyncio.gather(_try_database(settings), *relays)
    findings = [finding for group in groups for finding in group]
    if not relays:
        fix = "Set MAILER_SMTP_URL to smtp://user:password@host:587."
        findings.append(Finding("failed", "relay", "none is set", fix))
    elif settings.queues or len(relays) > 1:
        findings += _routes(settings)
    return findings


def _routes(settings: config.Settings) -> Iterator[Finding]:
    routes = settings.routes
    for queue, relays in routes.named.items():
        yield Finding("ok", f"queue {queue}", f"goes by {', then '.join(relays)}")
    if routes.others:
        yield Finding("ok", "any other queue", f"goes by {', then '.join(routes.others)}")
    else:
        fix = "Give each queue a [queues.NAME] with `relays`, or call one relay `default`."
        yield Finding(
            "warning" if routes.named else "failed", "any other queue", "no relay: its mail waits", fix
        )
    for name in sorted(settings.relays.keys() - routes.relays()):
        yield Finding("warning", f"relay {name}", "no queue uses it", "Add it to a queue's `relays`.")


async def _try_database(settings: config.Settings) -> list[Finding]:
    findings = []
    try:
        with contextlib.closing(Database(settings.database_url, timeout=_PATIENCE_SECONDS)) as database:
            found = await server.describe(database)
            if found.major < 14:
                return [
                    Finding("failed", "database", f"PostgreSQL {found.version}", "Upgrade to 14 or later.")
                ]
            findings.append(Finding("ok", "database", f"PostgreSQL {found.version}"))
            if found.read_only:
                fix = "Point MAILER_DATABASE_URL at the primary, with a role that may write."
                findings.append(Finding("failed", "database", "it is read-only", fix))
            if not found.fsync:
                fix = "Turn it on: after a power cut, mail could be lost or sent twice."
                findings.append(Finding("warning", "database", "fsync is off", fix))
            findings.append(_schema(await schema.require_usable(database)))
            if not found.read_only and (unreadable := await server.unreadable_identity(database)):
                findings.append(_partly_blind(unreadable))
            findings += _stored(await stored_settings.read(database), settings)
    except DatabaseError as error:
        detail = str(error).removeprefix("database: ")
        findings.append(Finding("failed", "database", detail, advice.for_database(error)))
    except MailerError as error:
        findings.append(Finding("failed", "database", str(error)))
    return findings


def _schema(found: schema.Versions) -> Finding:
    if found.version < schema.VERSION:
        detail = f"the schema is at version {found.version}, and this mailer has {schema.VERSION}"
        return Finding("warning", "database", detail, "Run `mailer migrate`.")
    if found.version > schema.VERSION:
        return Finding(
            "ok", "database", f"the schema is at the later version {found.version}, which serves this mailer"
        )
    return Finding("ok", "database", "the schema is up to date")


def _partly_blind(unreadable: list[str]) -> Finding:
    if "timeline" in unreadable:
        risk = "Only a worker that lives through a failover or a point-in-time recovery can notice it."
    else:
        risk = "The other facts still show a restore or a failover."
    return Finding("warning", "database", f"it does not tell its {', '.join(unreadable)}", risk)


def _stored(stored: Stored, settings: config.Settings) -> Iterator[Finding]:
    shown, ours = stored.shown(), {value.key: value.text for value in settings.to_store}
    for key in shown | ours:
        now = shown.get(key, "none")
        if ours.get(key, now) == now:
            yield Finding("ok", f"stored {key}", now)
        else:
            change = f"A worker with these settings will change it to {ours[key]}, for all workers."
            yield Finding("warning" if key in shown else "ok", f"stored {key}", now, change)
    for name in stored.passed_by(settings.relays):
        fix = f"If they are the same relay, use the MAILER_CONFIG that calls it {name}."
        yield Finding("warning", "relay default", f"the limits of relay {name} do not apply to it", fix)


async def _try_relay(name: str, relay: config.Relay) -> list[Finding]:
    subject, (host, port, tls) = f"relay {name}", relay.endpoint
    relay = copy.copy(relay)
    relay.timeout_seconds = min(relay.timeout_seconds, _PATIENCE_SECONDS)
    try:
        connector = Connector(name, relay)
        conversation = await connector.open()
    except BadSetting as error:
        return [Finding("failed", subject, str(error))]
    except NotConnected as failure:
        detail = f"{failure.cause}: {failure.detail}"
        second = await handshake.second_try(name, relay, failure)
        return [Finding("failed", subject, detail, advice.for_relay(name, relay, failure, second))]
    await conversation.quit()
    conversation.wire.abort()

    login = f"logged in as {relay.username}" if relay.username else "no login"
    offers = ", ".join(f"{key} {value}".strip().upper() for key, value in connector.extensions.items())
    findings = [
        Finding("ok", subject, f"{host}:{port}, {_TLS[tls]}, {login}"),
        Finding("ok", subject, f"offers {offers or 'no extensions'}"),
    ]
    if relay.provider:
        findings.append(Finding("ok", subject, f"mail carries its token for the events of {relay.provider}"))
    if not relay.username and "auth" in connector.extensions:
        fix = f"Unless it trusts this machine, set {config.setting_name(name, 'username')} and a password."
        findings.append(Finding("warning", subject, "it offers a login, and none is set", fix))
    if tls == "off" and not is_loopback(host):
        fix = f"Unless you trust the network, unset {config.setting_name(name, 'tls')}."
        findings.append(Finding("warning", subject, "mail and any login travel unencrypted", fix))
    return findings


def _print(shown: dict[str, object], retries: summary.Schedule | None, findings: list[Finding]) -> None:
    if retries:
        click.secho("Settings", bold=True)
        values = {name: value for name, value in shown.items() if value is not None}
        width = max(map(len, values))
        for name, value in values.items():
            click.echo(plain(f"  {name:<{width}}  {f'{value:.12g}' if isinstance(value, float) else value}"))
        click.secho("\nRetries", bold=True)
        click.echo(f"  {summary.in_words(retries)}\n")
    click.secho("Checks", bold=True)
    for finding in findings:
        status = click.style(f"{finding.status:<8}", fg=_COLOURS[finding.status])
        click.echo(f"  {status} {plain(f'{finding.subject}: {finding.detail}')}")
        if finding.advice:
            click.echo(f"  {'':<8} {plain(finding.advice)}")
