import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from tests.client.recipes import FETCHED, recipes, run
from tests.support.programs import unavailable
from tests.upgrade.conftest import old_db

__all__ = ["old_db"]

IMPORTS = """
import asyncio, contextlib, logging, warnings, django
django.setup()
from django.core.mail import EmailMessage, EmailMultiAlternatives, mail_admins, mail_managers, send_mail
from django.db import Error, connection, transaction
from pytest import raises
from mailer.django import EmailBackend

def to(name, **more):
    return EmailMessage("Hi", "Hello", to=[f"{name}@example.com"], **more)
"""


class Project:
    """A copy of the folder `project`, with mailer added as the docs say. Any warning is an error."""

    def __init__(self, directory, url, is_lts):
        self.directory = shutil.copytree(Path(__file__).with_name("project"), directory)
        self.is_lts = is_lts
        self.environment = {
            "DATABASE_URL": url,
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "PYTHONPATH": str(FETCHED / "django-lts") if is_lts else "",
            "PYTHONWARNINGS": "error",
        }
        newest, older = recipes()["Settings"]
        self.configure(f"{newest.splitlines()[0]}\n{older}" if is_lts else newest)
        self.configure(f"assert (django.VERSION[:2] == (5, 2)) is {is_lts}")

    def configure(self, code):
        with (self.directory / "shop" / "settings.py").open("a") as settings:
            print(textwrap.dedent(code), file=settings)

    async def manage(self, *arguments, **options):
        __tracebackhide__ = True
        return await run(
            sys.executable, "manage.py", *arguments, cwd=self.directory, **self.environment | options
        )

    async def run(self, code, **options):
        __tracebackhide__ = True
        script = IMPORTS + textwrap.dedent(code) + "\ndjango.db.connections.close_all()"
        return await run(sys.executable, "-c", script, cwd=self.directory, **self.environment | options)


@pytest.fixture(params=["lts", "newest"])
async def project(request, db, tmp_path):
    """On a database that has mailer's schema. Pass DATABASE_URL to a command for another."""
    if request.param == "lts" and not (FETCHED / "django-lts").exists():
        unavailable("Django's LTS is not there: run `make clients`")
    if request.param == "newest" and int(await db.fetchval("SHOW server_version_num")) < 150000:
        pytest.skip("Django 6.1 needs PostgreSQL 15")
    return Project(tmp_path / "project", db.url, request.param == "lts")
