"""Mail like a shop's: 2 KB of text and 10 KB of HTML, different in every message."""

import random
import textwrap

TEXT_BYTES = 2 * 1024
HTML_BYTES = 10 * 1024
COLUMNS = ("from_addr", "to_addrs", "subject", "text_body", "html_body")

NAMES = ("Ann Lee", "José García", "Zoë Martin", "Wei Chen", "Priya Nair", "Jörg Müller", "Sam O'Neil")
VOCABULARY = """
    your order has been shipped and will arrive on Monday thank you for shopping with us the receipt is below
    please keep it in case of a return we accept exchanges within thirty days delivery address payment method
    card ending subtotal discount tax total account settings password security notice subscription renews
    invoice support team questions reply to this message track parcel warehouse courier estimated between
    cotton shirt walnut desk lamp café crème notebook ceramic mug wireless keyboard it’s — €19.90 £7.50
"""
WORDS = VOCABULARY.split()


def recipient(number):
    return f"customer{number}@example{number % 50}.com"


def message(number):
    """A row of COLUMNS; the same one for the same number."""
    rng = random.Random(number)
    name = rng.choice(NAMES)
    text, html = _bodies(rng, name, "The Shop", HTML_BYTES)
    subject = f"Order {rng.randrange(10**8)}: {_sentence(rng, 5)}"
    return "The Shop <orders@shop.example>", [f"{name} <{recipient(number)}>"], subject, text, html


def newsletter(html_bytes, link):
    """A template's subject, text and HTML, which greet {{name}} and end with the link."""
    rng = random.Random(0)
    return "{{name}}: " + _sentence(rng, 5), *_bodies(rng, "{{name}}", link, html_bytes)


def _bodies(rng, name, signature, html_bytes):
    text = _fill(rng, f"Hello {name},\n\n", _paragraph, f"{signature}\n", TEXT_BYTES)
    head = f'<!doctype html>\n<html><body style="margin:0">\n<h1>Hello {name},</h1>\n<table width="600">\n'
    return text, _fill(rng, head, _table_row, f"</table>{signature}</body></html>\n", html_bytes)


def _fill(rng, head, piece, tail, size):
    """At least `size` bytes, and less than one piece more."""
    pieces = []
    length = len((head + tail).encode())
    while length < size:
        pieces.append(piece(rng))
        length += len(pieces[-1].encode())
    return head + "".join(pieces) + tail


def _sentence(rng, words):
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def _link(rng):
    return f"https://shop.example/p/{rng.randrange(10**6)}?t={rng.randbytes(12).hex()}"


def _paragraph(rng):
    return f"{textwrap.fill(_sentence(rng, rng.randint(15, 35)), 72)}\n{_link(rng)}\n\n"


def _table_row(rng):
    style = f"padding:{rng.randint(4, 24)}px;color:#{rng.randbytes(3).hex()};font-family:Arial,sans-serif"
    return (
        f'<tr><td style="{style}">\n  <p>{_sentence(rng, rng.randint(10, 40))}</p>\n'
        f'  <a href="{_link(rng)}">{_sentence(rng, 3)}</a>\n</td></tr>\n'
    )
