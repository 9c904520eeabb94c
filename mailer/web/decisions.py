"""Deciding on one message. The form carries when it was shown, so a stale one decides nothing."""

from datetime import UTC

from aiohttp import web

from mailer.decisions import OFFERED, Leftovers, done
from mailer.store import actions
from mailer.web import forms
from mailer.web.message import PATH
from mailer.web.rendering import DATABASE, SESSION, moment, redirect

routes = web.RouteTableDef()


@routes.post(PATH)
async def decide(request: web.Request) -> web.Response:
    database, session, fields = request.app[DATABASE], request[SESSION], await forms.posted(request)
    id, action = int(request.match_info["id"]), forms.one_of(fields, "action", OFFERED)
    reason, seen_at = forms.reason(fields), forms.seen_at(fields)
    send_at = forms.send_at(fields) if action == "reschedule" else None
    left, words = Leftovers(), done(action, send_at, moment)
    result = words[0].upper() + words[1:]
    batches = actions.apply(
        database,
        action,
        [id],
        reason=reason,
        person=session.person,
        seen_at=seen_at,
        left=left,
        send_at=send_at,
    )
    [batch] = [batch async for batch in batches]
    if why := next(iter(left.part), None):
        session.notice = ("warn", f"{result}, but not for every recipient, because {why}.")
    elif batch.changed:
        session.notice = ("good", f"{result}.")
    elif (first := await actions.earlier(database, [action], [id], after=seen_at)) and first.actor.startswith(
        f"{session.person} as "
    ):
        # After a double click, the browser shows only the answer to the second.
        when = f"{first.at.astimezone(UTC):%H:%M:%S} UTC"
        session.notice = ("good", f"{result} once, by you at {when}. It was not repeated.")
    else:
        session.notice = ("warn", f"Nothing was changed, because {next(iter(left.whole))}. See its timeline.")
    return redirect(request.path)
