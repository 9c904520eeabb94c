"""Django sends `pre_migrate` only to an app that has this module."""

from django.db import models


class Outbox(models.Model):
    """What database routers are asked about. It is abstract, as the tables are not Django's to manage."""

    class Meta:
        abstract = True
        app_label = "mailer"
