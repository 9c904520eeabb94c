"""Reading settings, and saying in one line what is wrong with them."""

import contextlib
import difflib
import os
import tomllib
import typing
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from mailer.config.relay import Relay
from mailer.config.settings import STORED, Queue, Settings
from mailer.config.values import read_text
from mailer.errors import BadSetting, NoDatabaseUrl
from mailer.policy.rates import parse_rates
from mailer.policy.replies import Rule, user_rule

_Struct = TypeVar("_Struct", bound=msgspec.Struct)

# Each value with the name that the user knows it by.
_Given = dict[str, tuple[object, str]]

_TABLES = ("relays", "queues", "rules")
_OWN = [name for name in Settings.__struct_fields__ if name not in _TABLES]
# These have no SMTP_ in their variable, and are the default for every relay.
_FOR_ALL_RELAYS = [
    "connections",
    "max_connections",
    "rate_limit",
    "messages_per_connection",
    "idle_seconds",
    "timeout_seconds",
    "final_reply_timeout_seconds",
]
_SMTP = [name for name in Relay.__struct_fields__ if name not in _FOR_ALL_RELAYS]
_ANY_CASE = ("tls", "provider", "retry_curve", "log_level")


def variable(field: str) -> str:
    return f"MAILER_{'SMTP_' if field in _SMTP else ''}{field.upper()}"


def setting_name(relay: str, field: str) -> str:
    """What the user calls one of a relay's settings."""
    return variable(field) if relay == "default" else f"relays.{relay}.{field}"


def in_force(settings: Settings) -> dict[str, object]:
    """Every setting by the name that the user knows, defaults included. Secrets are not hidden."""
    values = {variable(field): _as_typed(settings, field) for field in _OWN}
    for name, relay in settings.relays.items():
        values |= {setting_name(name, field): _as_typed(relay, field) for field in Relay.__struct_fields__}
        values[setting_name(name, "tls")] = relay.endpoint.tls
    for name, queue in settings.queues.items():
        values[f"queues.{name}.relays"] = ", ".join(queue.relays) or None
        values[f"queues.{name}.rate_limit"] = _as_typed(queue, "rate_limit")
    return values


def _as_typed(owner: msgspec.Struct, field: str) -> object:
    value = getattr(owner, field)
    return None if value is msgspec.UNSET else "none" if value is None and field in STORED else value


def load(environ: Mapping[str, str] = os.environ) -> Settings:
    file = _file(environ)
    _refuse_unknown(file, [*_OWN, *_FOR_ALL_RELAYS, *_TABLES], "")
    settings = _build(Settings, _from_table(file, _OWN, "") | _from_environment(environ, _OWN), "settings")
    if not settings.database_url:
        raise NoDatabaseUrl

    shared = _from_table(file, _FOR_ALL_RELAYS, "") | _from_environment(environ, _FOR_ALL_RELAYS)
    if smtp := _from_environment(environ, _SMTP):
        if "url" not in smtp:
            raise BadSetting(f"MAILER_SMTP_URL is not set, but {variable(next(iter(smtp)))} is")
        settings.relays["default"] = _build(Relay, shared | smtp, "MAILER_SMTP_URL")
    for name, table in _tables(file, "relays").items():
        if name in settings.relays:
            raise BadSetting("MAILER_SMTP_URL and [relays.default] both name the relay `default`: keep one")
        _refuse_unknown(table, Relay.__struct_fields__, f"relays.{name}.")
        given = shared | _from_table(table, Relay.__struct_fields__, f"relays.{name}.")
        settings.relays[name] = _build(Relay, given, f"relays.{name}")
    for name, table in _tables(file, "queues").items():
        _refuse_unknown(table, Queue.__struct_fields__, f"queues.{name}.")
        given = _from_table(table, Queue.__struct_fields__, f"queues.{name}.")
        settings.queues[name] = _build(Queue, given, f"queues.{name}")
    _check_routes(settings)
    settings.rules = _rules(file)
    return settings


def given_overdue_seconds(environ: Mapping[str, str]) -> float | None:
    fields = ["overdue_seconds"]
    given = _from_environment(environ, fields)
    if not given:
        with contextlib.suppress(BadSetting):  # The file holds passwords, and may be for workers only.
            given = _from_table(_file(environ), fields, "")
    return _build(Settings, given, "settings").overdue_seconds if given else None


def unknown_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Likely typos, each with the setting that it resembles. Kubernetes injects other MAILER_* variables."""
    known = ["MAILER_CONFIG", *map(variable, _OWN + _FOR_ALL_RELAYS + _SMTP)]
    unknown = [name for name in environ if name.upper().startswith("MAILER_") and name not in known]
    return {
        name: meant
        for name in unknown
        if "_PORT" not in name and not name.endswith("_SERVICE_HOST")
        for meant in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0)
    }


def _check_routes(settings: Settings) -> None:
    known = ", ".join(settings.relays) or "none"
    for queue, relays in settings.routes.named.items():
        if not relays:
            raise BadSetting(f"MAILER_CONFIG: queues.{queue} needs `relays`, from: {known}")
        if unknown := [relay for relay in relays if relay not in settings.relays]:
            raise BadSetting(
                f"MAILER_CONFIG: queues.{queue} names the relay {unknown[0]!r}; the relays are: {known}"
            )


def _file(environ: Mapping[str, str]) -> dict[str, Any]:
    path = environ.get("MAILER_CONFIG", "").strip()
    try:
        return tomllib.loads(read_text(path)) if path else {}
    except ValueError as error:
        raise BadSetting(f"MAILER_CONFIG: {error}") from None


def _tables(file: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    try:
        return msgspec.convert(file.get(key, {}), dict[str, dict[str, Any]])
    except msgspec.ValidationError:
        raise BadSetting(f"MAILER_CONFIG: write each of the {key} as a table, [{key}.NAME]") from None


def _refuse_unknown(table: Mapping[str, Any], known: Collection[str], place: str) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise BadSetting(f"MAILER_CONFIG: unknown key {place}{key}: {hint}")


def _from_table(table: Mapping[str, Any], fields: Collection[str], place: str) -> _Given:
    return {
        name: (table[name], f"MAILER_CONFIG: {place}{name}") for name in fields if table.get(name, "") != ""
    }


def _from_environment(environ: Mapping[str, str], fields: Collection[str]) -> _Given:
    return {
        name: (environ[variable(name)], variable(name))
        for name in fields
        if environ.get(variable(name), "").strip()
    }


def _build(kind: type[_Struct], given: _Given, place: str) -> _Struct:
    values = {}
    for field in msgspec.structs.fields(kind):
        if field.name not in given:
            if field.required:
                raise BadSetting(f"{place} needs a {field.name}")
            continue
        value, source = given[field.name]
        if isinstance(value, str):
            value = value.strip().lower() if field.name in _ANY_CASE else value.strip()
            if field.name in STORED and value.lower() == "none":
                value = None
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
            if field.name == "rate_limit":
                parse_rates(values[field.name])
        except msgspec.ValidationError:
            raise BadSetting(f"{source} must be {_description(field.type)}") from None
        except ValueError as error:
            raise BadSetting(f"{source} {error}") from None
    try:
        return kind(**values)
    except ValueError as error:
        raise BadSetting(f"{place}: {error}") from None


def _description(annotation: object) -> str:
    if isinstance(annotation, msgspec.Meta):
        return annotation.description or ""
    return "".join(map(_description, typing.get_args(annotation)))


def _rules(file: Mapping[str, Any]) -> list[Rule]:
    class Entry(msgspec.Struct, forbid_unknown_fields=True):
        meaning: str
        stage: str | None = None
        code: str | int | None = None
        pattern: str | None = None

    entries = file.get("rules", [])
    if not isinstance(entries, list):
        raise BadSetting("MAILER_CONFIG: write each rule under [[rules]], with double brackets")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(user_rule(**msgspec.structs.asdict(msgspec.convert(entry, Entry))))
        except ValueError as error:
            raise BadSetting(f"MAILER_CONFIG: rule {number}: {error}") from None
    return rules
