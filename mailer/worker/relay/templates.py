"""The templates that a worker has loaded and prepared, for all its relays."""

import asyncio
from collections import OrderedDict
from uuid import UUID
from weakref import WeakValueDictionary

from mailer.message.template import Template
from mailer.store import content
from mailer.worker.relay.loader import Loader

_MOST_BYTES = 64_000_000  # The largest template takes 58 MB, once its attachments are in base64.
_ENTRY_BYTES = 2_000  # What the smallest takes.


class TemplateCache:
    """It goes by a version's stamp. When it is full, the one that was used longest ago leaves."""

    def __init__(self, loader: Loader, most_bytes: int = _MOST_BYTES) -> None:
        self._loader = loader
        self._room = most_bytes
        self._kept: OrderedDict[UUID, Template] = OrderedDict()
        self._loading: WeakValueDictionary[UUID, asyncio.Lock] = WeakValueDictionary()

    def __contains__(self, stamp: UUID) -> bool:
        return stamp in self._kept

    def use(self, stamp: UUID) -> Template:
        self._kept.move_to_end(stamp)
        return self._kept[stamp]

    async def load(self, stamp: UUID, token: UUID) -> Template | None:
        """`token` is that of an attempt that needs it. None means that this attempt is over."""
        async with self._loading.setdefault(stamp, asyncio.Lock()):
            if stamp in self:
                return self.use(stamp)
            if not (row := await self._loader.load(content.load_template, token)):
                return None
            template = self._kept[stamp] = await asyncio.to_thread(content.template_of, row)
            self._room -= template.size + _ENTRY_BYTES
            while self._room < 0:
                self._room += self._kept.popitem(last=False)[1].size + _ENTRY_BYTES
            return template
