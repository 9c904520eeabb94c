"""One address, as people type it."""

import functools
import re
from email.errors import HeaderParseError
from email.header import decode_header, make_header

import idna.uts46data  # Otherwise loaded on first use, when an install may be replacing its file.

from mailer.message.model import Address, BadAddress
from mailer.message.text import one_line

MAX_TEXT = 10_000  # Name included. Far above any real one.
MAX_SPEC = 254  # RFC 5321 §4.5.3.1.3. Its 64 for the local part is not enforced: reply tokens exceed it.

_ATEXT = r"A-Za-z0-9!#$%&'*+/=?^_`{|}~\-"
_LABEL = r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)"
_DOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_PLAIN = re.compile(rf"([{_ATEXT}]+(?:\.[{_ATEXT}]+)*)@({_DOMAIN.pattern})")
_UNQUOTED_LOCAL = re.compile(rf"(?:[.{_ATEXT}]|[^\x00-\x7f])+")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")
_ENCODED_WORDS = re.compile(r"(?:=\?(?:utf-8|iso-8859-1)\?[bq]\?[!->@-~]*\?= *)+", re.IGNORECASE | re.ASCII)
# An address, perhaps with a comment, and then something that ends it. Without that it is only a name,
# as in "help@brand.example via Shop".
_ADDRESS_IN_NAME = re.compile(r"(?:[^\s@]@|@\s*[\w-]+\.)[^\s@,;<>()]+\s*(?:\([^()]*\)\s*)?[,;>，；、]")

# What copying and pasting leaves around an address: spaces, zero-width characters and direction marks.
_STRAY = " \xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\u202a\u202c\u202d\u2060\ufeff"

_SEVERAL = "more than one address in one value: give each address on its own"


# Each is read for the envelope and for a header, and a sender again for every message.
@functools.lru_cache(maxsize=2048)
def parse_address(text: str) -> Address:
    """Read `a@b` or `Name <a@b>`. Anything else, two addresses included, raises BadAddress."""
    if len(text) <= MAX_SPEC and "=?" not in text and (plain := _PLAIN.fullmatch(text)):
        return Address("", f"{plain[1]}@{plain[2].lower()}")
    if len(text) > MAX_TEXT:
        raise BadAddress(f"the name and address are longer than {MAX_TEXT:,} characters")

    name, bracket, spec = one_line(text).strip(_STRAY + ",;").rpartition("<")
    if bracket:
        spec, closed, rest = spec.partition(">")
        if not closed:
            raise BadAddress("the address has a '<' with no closing '>'")
        if rest:
            raise BadAddress(
                _SEVERAL if "@" in rest and "@" in spec else "there is text after the closing '>'"
            )
    return Address(_name(name.strip()), _spec(spec.strip(_STRAY)))


def _name(text: str) -> str:
    if quoted := _QUOTED.fullmatch(text):
        return _ESCAPE.sub(r"\1", quoted[1]).strip()
    if "@" in text and _ADDRESS_IN_NAME.search(text):
        raise BadAddress(_SEVERAL)
    if _ENCODED_WORDS.fullmatch(text):  # As Python's formataddr and Django write a non-ASCII name.
        try:
            return one_line(str(make_header(decode_header(text))))
        except (HeaderParseError, UnicodeError):
            raise BadAddress("the name is a malformed encoded word") from None
    return text


def _spec(text: str) -> str:
    if not text:
        raise BadAddress("the address is empty")
    local, at, domain = text.rpartition("@")
    if not at:
        raise BadAddress("the address has no '@'")
    spec = f"{_local_part(local.rstrip(_STRAY))}@{_domain(domain.lstrip(_STRAY))}"
    if len(spec.encode()) > MAX_SPEC:
        raise BadAddress(f"the address is longer than {MAX_SPEC} bytes")
    return spec


def _local_part(text: str) -> str:
    if not text:
        raise BadAddress("the address has nothing before the '@'")
    if not text.isprintable():
        raise BadAddress("the address has an invisible character before the '@'")
    if "=?" in text and "?=" in text:  # Some readers decode it, and then show or answer another address.
        raise BadAddress("the address has an encoded word before the '@'")
    if _QUOTED.fullmatch(text):
        return text
    if "@" in text:
        raise BadAddress(_SEVERAL if re.search("[ ,;]", text) else "the address has more than one '@'")
    if not _UNQUOTED_LOCAL.fullmatch(text):
        raise BadAddress("the address has a space or punctuation before the '@': write a name as Name <a@b>")
    # Mailboxes with leading, trailing or doubled dots exist, but SMTP takes them only in quotes.
    return f'"{text}"' if "" in text.split(".") else text


def _domain(text: str) -> str:
    if not text:
        raise BadAddress("the address has nothing after the '@'")
    if not text.isascii() and len(text) <= MAX_SPEC:
        try:
            text = idna.encode(text, uts46=True).decode("ascii")
        except ValueError:
            raise BadAddress("the part after the '@' is not a valid international domain name") from None
    text = text.removesuffix(".")
    if not _DOMAIN.fullmatch(text):
        raise BadAddress("the part after the '@' is not a valid domain name")
    return text.lower()
