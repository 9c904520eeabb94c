"""The list of messages."""

from functools import partial

from aiohttp import web

from mailer.store.filters import STATUSES
from mailer.store.mailings import mailing
from mailer.store.paging import page_of
from mailer.web import forms
from mailer.web.bulk import offers
from mailer.web.filters import BadField, search_box, search_filter, terms
from mailer.web.rendering import DATABASE, Refusal, render

PAGE_SIZE = 50
MOST_COUNTED = 50_000  # Of a tag's history. Counting them takes about a tenth of a second.

routes = web.RouteTableDef()


@routes.get("/messages")
async def search(request: web.Request) -> web.Response:
    database = request.app[DATABASE]
    show = partial(render, request, "search", typed=request.query, statuses=STATUSES)
    try:
        fields = forms.queried(request)
        wanted, text = search_filter(fields), search_box(fields)
        before = forms.number(fields, "before") if "before" in fields else None
    except Refusal as refusal:
        field = refusal.field if isinstance(refusal, BadField) else "search"
        return show(status=400, errors={field: refusal.advice}, page=None)
    page = await page_of(database, wanted, text, limit=PAGE_SIZE, before=before, partial="partial" in fields)
    return show(
        errors={},
        page=page,
        mailing=await mailing(database, wanted.tag, most=MOST_COUNTED)
        if wanted.tag and before is None
        else None,
        terms=terms(wanted),
        box={name: fields[name] for name in ("search", "partial") if name in fields},
        skips_sent_mail=wanted.skips_sent_mail(),
        in_bulk=await offers(database),
    )
