"""Deciding on many messages: the count, the question and the result.

A question and its result have one URL. So going back to it, or clicking twice, cannot apply it again.
"""

from aiohttp import web

from mailer.decisions import OFFERED, RESENDS
from mailer.store import actions
from mailer.store.access import may_decide
from mailer.store.database import Database
from mailer.store.selection import select
from mailer.web import forms
from mailer.web.filters import search_filter, terms
from mailer.web.rendering import DATABASE, NOT_ALLOWED, SESSION, Refusal, redirect, render
from mailer.web.runs import Run, Runs

RUNS = web.AppKey("runs", Runs)

_EXAMPLES = 5

routes = web.RouteTableDef()


async def offers(database: Database) -> dict[str, list[str]]:
    """The bulk actions that this role is offered for each status."""
    found = await actions.by_status(database) if await may_decide(database) else {}
    return {status: [action for action in OFFERED if action in found[status]] for status in found}


@routes.get("/bulk")
async def count(request: web.Request) -> web.Response:
    database, fields = request.app[DATABASE], forms.queried(request)
    action, wanted = forms.one_of(fields, "action", OFFERED), search_filter(fields)
    if not await may_decide(database):
        raise Refusal(*NOT_ALLOWED)
    if "search" in fields:
        raise forms.bad(
            "The search box also finds mail that is only alike, so no bulk action goes by it. Go back, empty "
            "it, and use an exact filter such as Recipient or Tag."
        )
    if action == "reschedule" and "send_at" not in fields:  # The count depends on it, as mail may expire.
        return render(request, "when", terms=terms(wanted))
    send_at = forms.send_at(fields) if action == "reschedule" else None
    run = Run(action, wanted, await select(database, action, wanted, send_at), send_at)
    ids = run.selection.ids + run.selection.unsure
    run.examples = await actions.standings(database, action, ids[:_EXAMPLES], run.selection.whom)
    run.resent = await actions.earlier(database, RESENDS, ids) if action in RESENDS else None
    return redirect(f"/runs/{request.app[RUNS].add(run)}")


@routes.get("/runs/{key}")
async def show(request: web.Request) -> web.Response:
    run = _run(request)
    return render(request, "run" if run.started_at else "bulk", run=run, terms=terms(run.wanted))


@routes.post("/runs/{key}")
async def start(request: web.Request) -> web.Response:
    run, fields = _run(request), await forms.posted(request)
    await request.app[RUNS].start(run, request[SESSION].person, forms.reason(fields), "anyway" in fields)
    return redirect(request.path)


def _run(request: web.Request) -> Run:
    if (run := request.app[RUNS].get(request.match_info["key"])) is None:
        raise Refusal(
            404,
            "This bulk action is not known",
            "It is old, or the server was restarted, which stops it. What it decided is on each message's "
            "timeline. Repeat the search to see what is left.",
        )
    return run
