"""The pages that only look."""

import asyncio

from aiohttp import web

from mailer.attention import concerns
from mailer.store.database import Database
from mailer.store.history import history
from mailer.store.overview import outcomes_by_hour, overview
from mailer.store.preview import Preview, preview
from mailer.store.search import STATUSES, find
from mailer.web import forms, sandbox
from mailer.web.chart import SPANS, chart
from mailer.web.rendering import Refusal, render
from mailer.web.runs import Runs

PAGE_SIZE = 50


class Pages:
    def __init__(self, database: Database, runs: Runs, overdue_seconds: float | None) -> None:
        self._database = database
        self._runs = runs
        self._overdue_seconds = overdue_seconds
        self._previewing = asyncio.Semaphore(2)  # Each may hold a whole `raw` in memory.

    async def overview(self, request: web.Request) -> web.Response:
        span = forms.one_of({"span": "day", **forms.queried(request)}, "span", SPANS)
        state = await overview(self._database)
        drawn = chart(await outcomes_by_hour(self._database), state.now, SPANS[span])
        return render(
            request,
            "overview",
            state=state,
            concerns=concerns(state, self._overdue_seconds),
            chart=drawn,
            span=span,
            runs=self._runs.newest(5),
        )

    async def failures(self, request: web.Request) -> web.Response:
        return render(request, "failures", state=await overview(self._database))

    async def search(self, request: web.Request) -> web.Response:
        fields = forms.queried(request)
        wanted = forms.search_filter(fields)
        before = forms.number(fields, "before") if "before" in fields else None
        found = await find(self._database, wanted, limit=PAGE_SIZE + 1, before=before)
        return render(
            request,
            "search",
            messages=found[:PAGE_SIZE],
            more=len(found) > PAGE_SIZE,
            typed=fields,
            terms=forms.terms(wanted),
            statuses=STATUSES,
        )

    async def message(self, request: web.Request) -> web.Response:
        content = await self._preview(request)
        if (found := await history(self._database, int(request.match_info["id"]))) is None:
            raise _no_such_message()
        return render(request, "message", message=found, content=content)

    async def html(self, request: web.Request) -> web.Response:
        return sandbox.response((await self._preview(request)).html or "")

    async def _preview(self, request: web.Request) -> Preview:
        async with self._previewing:
            content = await preview(self._database, int(request.match_info["id"]))
        if content is None:
            raise _no_such_message()
        return content


def _no_such_message() -> Refusal:
    return Refusal(404, "There is no such message", "It may have been deleted, or pruned with old history.")
