"""The parts of an address, a reply or an exception that are fit for logs and alerts."""

import re
import traceback

from mailer.errors import BadSetting, MailerError


def domain_of(address: str) -> str:
    _, at, domain = address.rpartition("@")
    return domain if at else "?"


def without_addresses(text: str) -> str:
    return re.sub(r"(?<![^\s<(\[])[^\s<(\[@]+@", "…@", text)


def without_quotes(reply: str, message: str) -> str:
    """The reply's codes, and its plain words unless the message has them too."""
    codes, message = codes_of(reply) or "", message.lower()

    def kept(word: str) -> str:
        bare = word.strip(".,:;!?()'\"").lower()
        return word if bare.isalpha() and bare not in message else "…"

    return re.sub("…( …)+", "…", " ".join([codes, *map(kept, reply[len(codes) :].split())]).strip())


def codes_of(reply: str) -> str | None:
    """ "550 5.1.1" from a reply, whose text may quote a recipient or a subject."""
    found = re.match(r"\d{3}(?: [245]\.\d{1,3}\.\d{1,3}\b)?", reply)
    return found[0] if found else None


def gist_of(error: Exception) -> str:
    if isinstance(error, BadSetting):  # Its text may quote the value, or a piece of the file.
        name = re.search(r"\bMAILER_[A-Z_]+", str(error))
        return f"{name[0] if name else 'a setting'} cannot be used"
    if isinstance(error, MailerError):
        return without_addresses(getattr(error, "summary", str(error)))
    return f"an unexpected {type(error).__name__}"


def frames_of(error: BaseException) -> list[dict[str, object]]:
    """Where it was raised. Its text and the frames' variables may hold anything."""
    return [
        {"filename": frame.filename, "function": frame.name, "lineno": frame.lineno}
        for frame in traceback.extract_tb(error.__traceback__)
    ]
