"""Find the claims that a check was asked for."""

import dataclasses
import importlib
from collections.abc import Sequence

from postprint.catalog import METHODS, Method
from postprint.claims.declaration import Claim
from postprint.core import extras
from postprint.core.errors import Notice, UnavailableError, check_choice, warn


def select_claims(
    names: Sequence[str] | None, only: Sequence[str]
) -> tuple[dict[str, list[Claim]], list[Notice]]:
    """Return the claims to measure by method, and a warning for each method left out.

    Args:
        names: Methods, whose extras must be installed; or `None` for all, installed or not.
        only: Claim ids; or none for all.
    """
    for name in names or ():
        check_choice("method", name, METHODS)
        if extra := METHODS[name].extra:
            extras.require(extra, f"postprint check {name}")
    notices: list[Notice] = []
    found = {name: _load(METHODS[name], notices) for name in names or METHODS}
    known = list(dict.fromkeys(claim.id for claims in found.values() for claim in claims))
    for wanted in only:
        check_choice("only", wanted, known)
    chosen = {
        name: [claim for claim in claims if not only or claim.id in only]
        for name, claims in found.items()
    }
    return {name: claims for name, claims in chosen.items() if claims}, notices


def _load(method: Method, notices: list[Notice]) -> list[Claim]:
    module = f"{method.package}.claims"
    if method.extra is None or extras.is_installed(method.extra):
        return list(importlib.import_module(module).claims)
    reason = f'Needs the "{method.extra}" extra: {extras.install_command(method.extra)}'
    try:
        claims = importlib.import_module(module).claims
    except (ImportError, UnavailableError):
        notices.append(warn("method_not_checked", f"{method.name} was not checked. {reason}"))
        return []
    return [
        dataclasses.replace(each, measure=None, reason=each.reason or reason) for each in claims
    ]
