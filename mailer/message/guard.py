"""The staging guard: whom a worker may mail, and where mail for anybody else goes."""

import re
from dataclasses import dataclass

from mailer.message.address import normal_spec, parse_address
from mailer.message.model import BadAddress


@dataclass(frozen=True)
class Guard:
    only_to: frozenset[str]  # Addresses and @domains, in their normal spelling.
    redirect_to: str | None

    def target(self, spec: str) -> str | None:
        """The address that RCPT is given for this one. None if the recipient gets nothing."""
        normal = normal_spec(spec)
        is_allowed = normal in self.only_to or normal[normal.rindex("@") :] in self.only_to
        return spec if is_allowed else self.redirect_to

    def __str__(self) -> str:
        allowed = ", ".join(sorted(self.only_to))
        if not allowed:
            return f"all mail goes to {self.redirect_to}"
        rest = f"goes to {self.redirect_to}" if self.redirect_to else "is cancelled"
        return f"mail goes only to {allowed}, and the rest {rest}"


def read_allowed(text: str) -> frozenset[str]:
    """Addresses and @domains, with commas or spaces between them. Raises ValueError."""
    allowed = set()
    for number, item in enumerate(re.findall(r"[^\s,;]+", text), 1):
        filler = "a" * item.startswith("@")
        try:
            allowed.add(normal_spec(parse_address(filler + item, True).spec).removeprefix(filler))
        except BadAddress:
            raise ValueError(f"must list addresses and @domains, and item {number} is neither") from None
    if not allowed:  # Two unset variables leave a comma, which must not let everything through.
        raise ValueError("has no address or @domain in it")
    return frozenset(allowed)
