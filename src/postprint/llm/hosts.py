"""Which hosts may be sent a key, and telling the user where prompts go."""

import ipaddress
import os
import urllib.parse
import urllib.request

from postprint.core.console.verbs import current_session
from postprint.core.errors import InputError
from postprint.core.progress import note, showing_progress

_ALLOWED = "POSTPRINT_HTTP_KEY_HOSTS"
_SHORTEST_SECRET = 16  # a shorter key can be a word that only fills the field: "ollama", "x"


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


def check_key_avoids_proxy(place: str, address: urllib.parse.SplitResult) -> None:
    """Refuse loopback if a client that obeys `HTTP_PROXY` would send its key elsewhere."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get("http") or proxies.get("all")
    if not (proxy and address.scheme == "http" and is_loopback(address)):
        return
    is_trusted = may_get_key(urllib.parse.urlsplit(proxy if "://" in proxy else f"//{proxy}"))
    if not (is_trusted or urllib.request.proxy_bypass(address.netloc)):
        raise InputError(
            f"{place}: its key would go to your proxy over plain HTTP, where others can read it. "
            f"Add {address.hostname} to no_proxy."
        )


def without_key(text: str, key: str) -> str:
    """Return a server's words without the key, which some repeat."""
    return text.replace(key, "[key]") if len(key) >= _SHORTEST_SECRET else text


def announce(message: str) -> None:
    """Say on standard error where the user's text is going, from Python too, unless quiet."""
    session = current_session.get()
    with showing_progress(not (session and session.quiet)):
        note(message)
