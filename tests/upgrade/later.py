"""Made-up later releases: copies of this checkout, with changes of the kinds that real ones will have."""

import re
import shutil
from pathlib import Path

from mailer.store.schema import VERSION

CHECKOUT = Path(__file__).parents[2]
LATER = VERSION + 2


class Release:
    """Pass it to a command as `pythonpath`."""

    def __init__(self, directory):
        self.directory = directory
        for folder in ("mailer", "migrations"):
            shutil.copytree(CHECKOUT / folder, directory / folder)

    def __str__(self):
        return str(self.directory)

    def edit(self, files, pattern, replacement):
        changes = 0
        for path in self.directory.glob(files):
            text, count = re.subn(pattern, replacement, path.read_text())
            path.write_text(text)
            changes += count
        assert changes, f"{pattern} is not in {files}"

    def set_versions(self, *names):
        for name in names:
            self.edit("mailer/store/schema.py", rf"(?m)^{name} = \d+", f"{name} = {LATER}")

    def add(self, name, sql):
        (self.directory / "migrations" / name).write_text(sql)


def with_an_index(directory):
    """Its programs also work with today's schema."""
    release = Release(directory)
    release.add(f"{LATER - 1:04}_column.sql", "ALTER TABLE mailer.outbox ADD note text DEFAULT 'none';")
    release.add(
        f"{LATER:04}_index.sql",
        "CREATE INDEX CONCURRENTLY outbox_by_note ON mailer.outbox (note, subject);\n"
        "DROP INDEX CONCURRENTLY IF EXISTS mailer.summary_by_status;",
    )
    release.set_versions("VERSION")
    return release


def compatible(directory):
    """It still serves today's workers, though nearly every kind of code changes."""
    release = with_an_index(directory)
    code = "migrations/code/*.sql"
    release.edit(code, r"(o\.template_version)(\nFROM mailer\.visible)", r"\1, o.size\2")
    release.edit(code, r"mailer\.add_pending\b", "mailer.add_to_pending")  # Every INSERT calls it.
    # Views and policies rest on this one.
    release.edit(code, r"FUNCTION mailer\.queues_of\(who name", r"\g<0>, n integer = 0")
    release.edit(code, r"OUT busy uuid\[\],", "OUT is_new boolean, OUT busy uuid[],")
    release.edit(code, r"'now', now\(\),", "'now', now(), 'news', 1,")
    release.set_versions("NEEDED")
    return release


def incompatible(directory):
    """Today's workers could neither mark a message nor record its outcome."""
    release = compatible(directory)
    for files in ("migrations/code/*.sql", "mailer/store/*.py"):
        release.edit(files, r"mailer\.exchange\b", "mailer.group_commit")
    release.edit("migrations/code/*.sql", r"spared_for text,\n", "spared_for text, spare text,\n")
    release.edit(
        "migrations/code/*.sql", r"metadata jsonb = NULL", "metadata jsonb = NULL, spare text = NULL"
    )
    release.set_versions("OLDEST_SERVED")
    return release
