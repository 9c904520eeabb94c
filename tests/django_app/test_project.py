"""A whole project: its site, and its own tests."""

import asyncio
import re
import sys

import aiohttp
import pytest

from mailer.demo.postgres import free_port
from tests.support.waiting import eventually

TEST_DATABASES = "SELECT datname FROM pg_database WHERE datname LIKE 'test_' || current_database() || '%'"


@pytest.fixture
async def browser(project, empty_db):
    """Of the project's site, on a database that only `manage.py migrate` has set up."""
    project.environment["DATABASE_URL"] = empty_db.url
    await project.manage("migrate")
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "manage.py", "runserver", "--noreload", address]
    environment = project.environment | {
        "PYTHONWARNINGS": ""
    }  # runserver warns that it is not for production.
    server = await asyncio.create_subprocess_exec(*command, cwd=project.directory, env=environment)
    try:
        async with aiohttp.ClientSession(
            f"http://{address}", cookie_jar=aiohttp.CookieJar(unsafe=True)
        ) as browser:

            async def is_up():
                try:
                    async with browser.get("/admin/login/"):
                        return True
                except aiohttp.ClientConnectionError:
                    return False

            await eventually(is_up)
            yield browser
    finally:
        server.kill()
        await server.wait()


async def submit(browser, url, **fields):
    """Fills in the form on a page, and returns the path that it leads to."""
    async with browser.get(url) as page:
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', await page.text())[1]
    async with browser.post(page.url, data=fields | {"csrfmiddlewaretoken": token}) as answer:
        return answer.url.path


async def test_a_password_is_reset(project, browser, empty_db, relay, workers):
    users = "from django.contrib.auth.models import User\n"
    await project.run(users + "User.objects.create_user('ann', 'ann@example.com', 'forgotten')")

    await submit(browser, "/accounts/password_reset/", email="ann@example.com")
    await workers.drain(relay, database_url=empty_db.url)

    [mail] = relay.kept
    assert mail.recipients == ["ann@example.com"]
    link = re.search(r"http://127\.0\.0\.1:\S+", mail.message.get_content())[0]
    assert await submit(browser, link, new_password1="new", new_password2="new") == "/accounts/reset/done/"
    await project.run(users + "assert User.objects.get().check_password('new')")


async def test_a_view_that_fails_is_reported_and_sends_no_receipt(browser, empty_db, relay, workers):
    async with browser.get("/checkout/") as page:
        assert page.status == 500
    await workers.drain(relay, database_url=empty_db.url)

    [mail] = relay.kept
    assert mail.recipients == ["admin@shop.example"]
    assert "division by zero" in mail.message.get_content()


@pytest.mark.parametrize(
    "runs",
    [
        [[]],
        [["--parallel", "2"]],
        [["--keepdb"], ["--keepdb", "--reverse"], []],
        [["-k", "WithoutADatabase"]],
    ],
    ids=["plain", "parallel", "keepdb", "no database"],
)
async def test_its_own_tests_pass_and_leave_nothing(runs, project, db):
    for options in runs:
        result = await project.manage("test", "--noinput", *options)
        assert re.search(r"Ran (18|2) tests", result.stderr) and "mailer:" not in result.stderr

    assert await db.counts() == {}
    assert await db.fetch(TEST_DATABASES) == []


async def test_its_own_tests_pass_with_a_pool_and_without_migrations(project, db):
    project.configure("DATABASES['default'] |= {'OPTIONS': {'pool': True}, 'TEST': {'MIGRATE': False}}")

    await project.manage("test", "--noinput")

    assert await db.counts() == {}
    assert await db.fetch(TEST_DATABASES) == []
