"""Tells URLs from paths, and keeps their secrets out of anything that is shown or stored."""

import re


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """Drop the password and the query, where a signature goes, of each URL in `text`."""
    return re.sub(r"(?i)(https?://)(?:[^/\s]*@)?([^?\s]*)\S*", r"\1\2", text)
