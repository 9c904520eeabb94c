"""Reading the folder `migrations`."""

import re
from pathlib import Path
from typing import NamedTuple

from mailer.store.migrations.definitions import Definition

# Comments, and then everything up to a semicolon that is not in a comment, a string or a function's body.
_STATEMENT = re.compile(r"(?:\s|--[^\n]*)*+((?:--[^\n]*|'[^']*'|\$\$.*?\$\$|[^;])++);", re.DOTALL)


class Migration(NamedTuple):
    """A numbered change to the tables."""

    version: int
    name: str
    statements: list[str]


def migrations() -> list[Migration]:
    paths = sorted(_folder().glob("*.sql"))
    return [Migration(int(path.name.partition("_")[0]), path.name, _statements(path)) for path in paths]


def code() -> list[Definition]:
    paths = sorted(_folder().glob("code/*.sql"))
    return [Definition.parse(statement) for path in paths for statement in _statements(path)]


def names_in_baseline() -> list[str]:
    """Of the code that the first released schema came with."""
    return re.sub("#.*", "", (_folder() / "0013_code.txt").read_text(encoding="utf-8")).split()


def _folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    return package / "migrations" if (package / "migrations").is_dir() else package.parent / "migrations"


def _statements(path: Path) -> list[str]:
    text, start, statements = path.read_text(encoding="utf-8").strip(), 0, []
    while start < len(text):
        if not (found := _STATEMENT.match(text, start)):
            raise ValueError(f"{path.name} must end with a statement and its semicolon")
        statements.append(found[1])
        start = found.end()
    return statements
