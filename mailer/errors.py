"""Errors that are shown to a person as one line."""


class MailerError(Exception):
    """The text names the cause and, where it can, what to change."""

    exit_code = 1


class BadSetting(MailerError):
    exit_code = 2


class NoDatabaseUrl(BadSetting):
    def __init__(self) -> None:
        super().__init__(
            "MAILER_DATABASE_URL is not set: write postgresql://user:password@host:5432/database"
        )


class SchemaTooOld(MailerError):
    """This mailer needs `mailer migrate` to be run first."""


class NoSchema(SchemaTooOld):
    """It was never migrated, or is being restored."""


class SchemaTooNew(MailerError):
    """The database has been upgraded, and no longer serves this mailer."""
