"""The project's own tests. Each leaves mail behind, and each expects to find none."""

import contextlib
import logging

import django
from asgiref.sync import sync_to_async
from django.core import mail
from django.db import DataError, connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings

BACKEND = "mailer.django.EmailBackend"
with_mailer = override_settings(
    **{"MAILERS": {"default": {"BACKEND": BACKEND}}}
    if django.VERSION >= (6, 1)
    else {"EMAIL_BACKEND": BACKEND}
)


def count(table="messages"):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM mailer.{table}")
        return cursor.fetchone()[0]


class Sending:
    commits = True

    def setUp(self):
        self.assertEqual((count(), count("suppressions")), (0, 0))

    def test_mail(self):
        mail.EmailMessage(
            "Hi", "Hello", to=["ann@example.com"], headers={"X-Mailer-Idempotency-Key": "1"}
        ).send()
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO mailer.suppressions (address) VALUES ('bob@example.com')")
        self.assertEqual(count(), 1)

    def test_report(self):
        mail.mail_admins("Trouble", "Look.")
        self.assertEqual(count(), 1)

    async def test_report_from_async_code(self):
        mail.mail_admins("Trouble", "Look.")
        self.assertEqual(await sync_to_async(count)(), self.commits)

    def test_report_from_a_broken_transaction(self):
        with transaction.atomic():
            with contextlib.suppress(DataError), transaction.atomic(savepoint=False):
                connection.cursor().execute("SELECT 1 / 0")
            logging.getLogger("django").error("Trouble")
        self.assertEqual(count(), self.commits)

    def test_what_comes_last_finds_nothing(self):
        pass


@with_mailer
class RolledBack(Sending, TestCase):
    commits = False


@with_mailer
class Flushed(Sending, TransactionTestCase):
    pass


@with_mailer
class FlushedWithoutSignals(Sending, TransactionTestCase):
    available_apps = ("mailer.django", "django.contrib.sessions")


@with_mailer
class WithoutADatabase(SimpleTestCase):
    """When only this runs, the settings still name the real database."""

    def test_report(self):
        with self.assertRaisesMessage(AssertionError, "not allowed"):
            mail.mail_admins("Trouble", "Look.")

    async def test_report_from_async_code(self):
        with self.assertRaisesMessage(AssertionError, "not allowed"):
            mail.mail_admins("Trouble", "Look.")


class WithDjangosBackend(TestCase):
    def test_mail(self):
        mail.send_mail("Hi", "Hello", None, ["ann@example.com"])
        self.assertEqual((len(mail.outbox), count()), (1, 0))
