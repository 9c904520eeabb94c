"""The docs and the Compose file agree with the settings that exist. Nothing here connects to a relay."""

import re
from pathlib import Path

import msgspec
import pytest

from mailer import config
from mailer.config import names
from mailer.config.settings import STORED
from tests.config.conftest import DATABASE

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
URL = "smtp://mail.example.com"
FIELDS = {names.variable(field): field for field in names.OWN + names.FOR_ALL_RELAYS + names.SMTP}


def default_cells():
    tables = re.findall(r"^\| Variable \| Default \|.*\n.*\n((?:\|.*\n)+)", PAGES["settings.md"], re.M)
    rows = [row.split("|") for table in tables for row in table.splitlines()]
    return [(name, row[2].strip()) for row in rows for name in re.findall(r"`(\w+)`", row[1])]


def printed_defaults():
    """From the tables, and from any page that gives a setting with its default in brackets."""
    found = [(name, cell.strip("`")) for name, cell in default_cells() if cell]
    for page in PAGES.values():
        for name, value in re.findall(r"`(\w+)` \(`([^`]+)`\)", page):
            if (variable := names.variable(name) if name.islower() else name) in FIELDS:
                found.append((variable, value))
    return sorted(set(found))


def everything(environ):
    """Without what is stored: giving the default stores it, and giving nothing follows the database."""
    settings = config.load(environ)
    stored = {given.setting: given.text for given in settings.to_store}
    for owner in (settings, *settings.relays.values()):
        for field in set(STORED) & set(owner.__struct_fields__):
            setattr(owner, field, msgspec.UNSET)
    kinds = (config.WebSettings, config.ListenerSettings, config.SmtpdSettings, config.SendmailSettings)
    others = [config.load_for(kind, environ) for kind in kinds]
    return [settings, *others], stored


def each_way(name, value, with_file):
    yield DATABASE | {"MAILER_SMTP_URL": URL, name: value}
    line, relay = f'{FIELDS[name]} = "{value}"\n', f'[relays.default]\nurl = "{URL}"\n'
    if FIELDS[name] not in names.SMTP:
        yield with_file(line + relay)
    if FIELDS[name] not in names.OWN:
        yield with_file(relay + line)


@pytest.mark.parametrize(("name", "value"), printed_defaults())
def test_a_printed_default_can_be_typed_back_in(name, value, with_file):
    unset, _ = everything(DATABASE | {"MAILER_SMTP_URL": URL})
    for environ in each_way(name, value, with_file):
        assert everything(environ)[0] == unset


async def test_the_defaults_of_stored_settings_are_the_databases(db, workers, with_file):
    in_force = msgspec.json.decode((await workers.command("status", "--json")).stdout)["settings"]
    defaults = {FIELDS[name]: (name, value) for name, value in printed_defaults()}
    for field in STORED:
        for environ in each_way(*defaults[field], with_file):
            assert everything(environ)[1] == {field: in_force.get(field, "none")}


def test_every_setting_is_documented_and_every_default_is_a_value():
    assert set(re.findall(r"`((?:MAILER|SENTRY)_\w+[A-Z])`", PAGES["settings.md"])) == set(names.variables())
    assert [cell for _, cell in default_cells() if not re.fullmatch("(`[^`]+`)?", cell)] == []
    with_a_default = {name for name, value in names.in_force(*everything(DATABASE)[0]).items() if value}
    assert with_a_default - DATABASE.keys() <= dict(printed_defaults()).keys()


def test_compose_passes_every_variable_to_the_worker():
    worker = (ROOT / "deploy/compose.yaml").read_text().partition("\n  worker:\n")[2]
    passed = re.findall(r"^ +((?:MAILER|SENTRY)_\w+):(?: \$\{\1:-.*\})?$", worker, re.M)
    assert sorted(passed) == sorted(names.variables())
