"""The addresses that a finished message names. What cannot be read is an error, never skipped."""

from mailer.message import BadAddress, parse_address
from mailer.message.address_list import split_list

type Fields = list[tuple[str, bytes]]  # As `split_message` gives them.

RECIPIENT_HEADERS = {"to_addrs": "To", "cc_addrs": "Cc", "bcc_addrs": "Bcc"}


def checked(elements: list[str], place: str, *, are_recipients: bool = True) -> list[str]:
    """Raises BadAddress, which quotes the element and so must not be logged."""
    for element in elements:
        if "\ufffd" in element:
            raise BadAddress(f"{place} is not ASCII or UTF-8")
        try:
            parse_address(element, are_recipients)
        except BadAddress as error:
            hint = "" if "@" in element or len(elements) == 1 else "; a name with a comma needs quotes"
            raise BadAddress(f"{place}: {element[:200]!r}: {error}{hint}") from None
    return elements


def values_of(fields: Fields, name: str) -> list[str]:
    """Unfolded. A byte that is not UTF-8 becomes U+FFFD."""
    return [
        b"".join(field.partition(b":")[2].splitlines()).decode(errors="replace")
        for key, field in fields
        if key == name.lower()
    ]


def elements_of(fields: Fields, name: str) -> list[str]:
    """The members of every header with this name, whether or not they are addresses."""
    return [element for value in values_of(fields, name) for element in split_list(value)]


def addresses_of(fields: Fields, name: str) -> list[str]:
    """The same, but raises BadAddress unless each is an address."""
    return checked(elements_of(fields, name), f"the {name} header", are_recipients=name != "From")
