"""What `mailer.django` in INSTALLED_APPS sets up."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from mailer.django import schema, testcases
lazy from mailer.django.databases import outbox_database


class MailerConfig(AppConfig):
    name = "mailer.django"
    label = "mailer"

    def ready(self) -> None:
        pre_migrate.connect(schema.upgrade, sender=self)
        connection_created.connect(testcases.remember)
        checks.register(_check_database)


def _check_database(**_: Any) -> list[checks.CheckMessage]:
    try:
        outbox_database()
    except ImproperlyConfigured as error:
        hint = "Route the app 'mailer' to a PostgreSQL database, or take mailer.django out of these settings."
        return [checks.Error(str(error), hint=hint, id="mailer.E001")]
    return []
