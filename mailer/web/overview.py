"""The pages about all the mail, and the buttons that pause and resume it."""

from typing import cast, get_args

from aiohttp import web

from mailer import attention
from mailer.store.access import may_decide
from mailer.store.mailings import mailings
from mailer.store.overview import PauseKind, outcomes_by_hour, overview, set_pause
from mailer.web import forms
from mailer.web.bulk import RUNS, offers
from mailer.web.chart import SPANS, chart
from mailer.web.rendering import DATABASE, SESSION, redirect, render

OVERDUE_SECONDS = web.AppKey[float | None]("overdue_seconds")

routes = web.RouteTableDef()


@routes.get("/")
async def front_page(request: web.Request) -> web.Response:
    database = request.app[DATABASE]
    span = forms.one_of({"span": "day", **forms.queried(request)}, "span", SPANS)
    state = await overview(database)
    return render(
        request,
        "overview",
        state=state,
        concerns=attention.concerns(state, request.app[OVERDUE_SECONDS]),
        chart=chart(await outcomes_by_hour(database), state.now, SPANS[span]),
        span=span,
        mailings=await mailings(database),
        runs=request.app[RUNS].newest(5),
        may_decide=await may_decide(database),
    )


@routes.get("/failures")
async def failures(request: web.Request) -> web.Response:
    database = request.app[DATABASE]
    return render(request, "failures", state=await overview(database), in_bulk=await offers(database))


@routes.get("/{action:pause|resume}")
async def back(_: web.Request) -> web.Response:
    """Somebody who signs in again on one of their error pages is sent here."""
    return redirect("/")


@routes.post("/pause")
async def pause(request: web.Request) -> web.Response:
    database, session, fields = request.app[DATABASE], request[SESSION], await forms.posted(request)
    kind, name = _scope(fields)
    reason = forms.reason(fields)
    is_new = await set_pause(database, kind, name, paused=True, reason=reason, person=session.person)
    done = f"{attention.pause_subject(kind, name)} {'is' if is_new else 'was already'} paused."
    if warning := attention.unknown_name(kind, name, await overview(database)):
        session.notice = ("warn", f"{done} But {warning}")
    else:
        session.notice = ("good", f"{done} Mail that is already on its way is finished.")
    return redirect("/")


@routes.post("/resume")
async def resume(request: web.Request) -> web.Response:
    database, session, fields = request.app[DATABASE], request[SESSION], await forms.posted(request)
    (kind, name), seen_at = _scope(fields), forms.seen_at(fields)
    subject = attention.pause_subject(kind, name)
    if any((p.kind, p.name) == (kind, name) and p.at > seen_at for p in (await overview(database)).pauses):
        session.notice = ("warn", f"{subject} has been paused anew since you looked, so it stays paused.")
    else:
        await set_pause(database, kind, name, paused=False, reason=None, person=session.person)
        session.notice = ("good", f"{subject} is no longer paused.")
    return redirect("/")


def _scope(fields: forms.Fields) -> tuple[PauseKind, str]:
    kind, name = forms.one_of(fields, "kind", get_args(PauseKind)), fields.get("name", "")
    if (kind == "all") == bool(name) or len(name) > forms.LONGEST_TEXT:
        raise forms.bad("Nothing was changed. Give a name for a queue or a relay, and none for all sending.")
    return cast(PauseKind, kind), name
