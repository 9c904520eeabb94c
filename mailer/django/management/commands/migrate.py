"""Makes `--plan` and `--check` count mailer's steps. Applying them is up to `schema.upgrade`."""

import sys
from typing import Any

from mailer.django import schema
from mailer.django.management import overridden


class Command(overridden("migrate")):  # type: ignore[misc]
    def handle(self, *args: Any, **options: Any) -> Any:
        only_asks = options["plan"] or options["check_unapplied"]
        steps = schema.missing(options["database"]) if only_asks else []
        if steps and options["plan"]:
            self.stdout.write("Planned first, for mailer:", self.style.MIGRATE_LABEL)
            self.stdout.write("\n".join(f"    Apply {step}" for step in steps))
        output = super().handle(*args, **options)
        if steps and options["check_unapplied"]:
            sys.exit(1)
        return output
