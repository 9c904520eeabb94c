"""The settings that the database stores."""

from collections.abc import Sequence

import msgspec

from mailer.policy.stored import Given, Stored
from mailer.store.database import Database


async def store(database: Database, given: Sequence[Given]) -> None:
    await database.fetch("SELECT mailer.store_settings($1)", msgspec.json.encode(given).decode())


async def read(database: Database) -> Stored:
    return msgspec.json.decode(await database.value("SELECT mailer.stored_settings()"), type=Stored)
