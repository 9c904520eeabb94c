"""The kinds of value that settings take. A description completes "… must be" in an error."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

OVERDUE_SECONDS = 900.0  # The default, which commands also use when no worker runs.

_CENTURY = 100 * 366 * 86400

Seconds = Annotated[float, Meta(gt=0, le=_CENTURY, description="a number of seconds above 0")]
SecondsOrZero = Annotated[float, Meta(ge=0, le=_CENTURY, description="a number of seconds, 0 or more")]
Retention = Annotated[float, Meta(ge=0, le=_CENTURY, description="a number of seconds, or none for no limit")]
Count = Annotated[int, Meta(ge=1, le=1_000_000, description="a whole number from 1 to 1000000")]
CountLimit = Annotated[
    int, Meta(ge=1, le=1_000_000, description="a whole number from 1 to 1000000, or none for no limit")
]
Text = Annotated[str, Meta(description="text")]
_PORT = r"(6553[0-5]|655[0-2]\d|65[0-4]\d\d|6[0-4]\d{3}|[1-5]\d{4}|\d{1,4})"
Listen = Annotated[
    str,
    Meta(pattern=rf"^(\[[\da-fA-F:]+\]|[\w.-]+):{_PORT}$", description="host:port, such as 127.0.0.1:9464"),
]


def host_and_port(listen: Listen) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    return host.strip("[]"), int(port)


def read_text(path: str) -> str:
    """A file as an editor or a secret store saves it. Raises ValueError with the cause."""
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: it is not UTF-8") from None
