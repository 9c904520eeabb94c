"""Turning data into pages. Every value is escaped."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from aiohttp import web
from markupsafe import Markup
from yarl import URL

from mailer.decisions import DECISIONS, OFFERED, RESENDS, TWICE, done
from mailer.mailings import columns, outlook
from mailer.store.database import Database
from mailer.wording import age, counted

# Controls, and the marks that reorder text: with one, "fdp.exe" can read as "exe.pdf".
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


@dataclass
class Session:
    person: str
    csrf: str
    ends_at: float
    notice: tuple[str, str] | None = None  # A tone and a text, shown once.
    opened: dict[int, float] = field(default_factory=dict)  # Until when a message's content may be loaded.


SESSION = web.RequestKey("session", Session)
DATABASE = web.AppKey("database", Database)


class Refusal(Exception):
    """Shown as a page of its own."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.title, self.advice = status, title, advice


NOT_ALLOWED = (403, "This page's database role may not do that", "Nothing was changed. Ask an operator.")


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _INVISIBLE.sub("\ufffd", value)
    return "" if value is None else value


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}".rstrip("?")


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("mailer.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(duration=age, moment=moment, counted=counted, number="{:,}".format)
_templates.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
_templates.filters["outlook"] = lambda mailing: outlook(mailing, moment)
_templates.filters["done"] = lambda run: done(run.action, run.send_at, moment)
_templates.globals["columns"] = columns
_templates.globals.update(link=_link, choices=DECISIONS, offered=OFFERED, resends=RESENDS, twice=TWICE)


def render(request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
    session, notice = request.get(SESSION), None
    if session:
        notice, session.notice = session.notice, None
    page = _templates.get_template(f"{template}.html")
    return html_response(page.render(values, session=session, notice=notice, path=request.path), status)


def html_response(text: str, status: int = 200) -> web.Response:
    body = text.encode(errors="replace")
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def redirect(target: str | URL) -> web.Response:
    return web.Response(status=303, headers={"Location": str(target)})
