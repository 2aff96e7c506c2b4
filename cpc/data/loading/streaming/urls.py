"""Distinguishes URLs from paths, and keeps their secrets out of all that is shown or stored."""

import re

_URL = re.compile(
    r"""
    (?P<scheme>https?://)
    (?:[^/\s]*@)?  # The user and the password.
    (?P<address>[^?\s]*)
    \S*  # The query.
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_url(location: str) -> bool:
    """Say whether `location` is an http or https URL. No other scheme is ever opened."""
    return location.lower().startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """Drop the password and the query, where a signature goes, of each URL in `text`."""
    return _URL.sub(r"\g<scheme>\g<address>", text)
