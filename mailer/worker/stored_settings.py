"""This worker's copy of the settings that the database stores."""

from collections.abc import Callable

import structlog

from mailer.config import Settings
from mailer.policy.stored import Stored
from mailer.store import settings
from mailer.store.database import Database

log = structlog.get_logger()


class StoredSettings:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.current: Stored | None = None
        self.on_change: list[Callable[[Stored], None]] = []

    async def store(self, own: Settings) -> None:
        """Once, at the start: of workers that disagree, the last to start wins."""
        stored, given = await settings.read(self._database), own.to_store
        if given:
            await settings.store(self._database, given)
        if others := stored.passed_by(own.relays):
            log.warning("limits_are_for_other_relays", relays=others)
        before = stored.shown()
        for value in given:
            if (was := before.get(value.key, "none")) != value.text:
                log.warning("setting_stored", setting=value.key, value=value.text, was=was)

    async def refresh(self) -> None:
        if (stored := await settings.read(self._database)) != self.current:
            self.current = stored
            log.info("stored_settings", settings=stored.shown())
            for callback in self.on_change:
                callback(stored)
