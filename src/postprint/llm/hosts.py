"""Which hosts may be sent a key, and telling the user where prompts go."""

import ipaddress
import os
import urllib.parse

from postprint.core.console.verbs import current_session
from postprint.core.errors import InputError
from postprint.core.progress import note, showing_progress

_ALLOWED = "POSTPRINT_HTTP_KEY_HOSTS"


def is_loopback(address: urllib.parse.SplitResult) -> bool:
    """Return whether an address is this machine's own, without looking any name up."""
    try:
        return ipaddress.ip_address(address.hostname or "").is_loopback
    except ValueError:
        return address.hostname == "localhost"


def may_get_key(address: urllib.parse.SplitResult) -> bool:
    """Return whether a key would travel encrypted, stay here, or go where the user allows."""
    allowed = os.environ.get(_ALLOWED, "").lower().replace(",", " ").split()
    is_allowed = address.hostname in allowed or address.netloc.lower() in allowed
    return address.scheme == "https" or is_loopback(address) or is_allowed


def key_advice(address: urllib.parse.SplitResult) -> str:
    """Return why a host gets no key, and what to do about it."""
    return (
        f"A key is not sent to {address.hostname} over plain HTTP, where others can read it. "
        f"Use https, or set {_ALLOWED}={address.hostname} if you trust the network."
    )


def check_key_is_safe(place: str, address: urllib.parse.SplitResult) -> None:
    """Refuse an address that must not get the key which it was given."""
    if not may_get_key(address):
        raise InputError(f"{place}: {key_advice(address)}")


def announce(message: str) -> None:
    """Say on standard error where the user's text is going, from Python too, unless quiet."""
    session = current_session.get()
    with showing_progress(not (session and session.quiet)):
        note(message)
