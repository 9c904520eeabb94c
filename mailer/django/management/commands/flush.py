"""Makes `flush` empty the outbox too. It is how a TransactionTestCase cleans up."""

from typing import Any

from django.db.models.signals import post_migrate

from mailer.django import schema
from mailer.django.management import overridden


class Command(overridden("flush")):  # type: ignore[misc]
    def handle(self, **options: Any) -> Any:
        confirmed = not options["interactive"]

        def note_confirmation(**_: Any) -> None:
            """The signal is the only sign that a person said yes. Some tests flush without it."""
            nonlocal confirmed
            confirmed = True

        post_migrate.connect(note_confirmation)
        try:
            output = super().handle(**options)
        finally:
            post_migrate.disconnect(note_confirmation)
        if confirmed:
            schema.flush(options["database"])
        return output
