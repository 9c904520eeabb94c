"""The Django app, which keeps the schema up to date, and the email backend."""

lazy from mailer.django.backend import EmailBackend

__all__ = ["EmailBackend"]
