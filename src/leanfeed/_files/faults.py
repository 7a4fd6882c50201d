"""Which faults of a request may pass, and how long to wait for that."""

import errno
import re

_LATER = (408, 425, 429)
_LONGEST_WAIT = 600.0


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, requests or httpx."""
    response = getattr(error, "response", None)
    status = getattr(error, "status", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or status_of(error) in (401, 403, 407)


def may_pass(error: Exception) -> bool:
    status = status_of(error) or 500
    return not (
        is_refusal(error)
        or (status < 500 and status not in _LATER)
        or "Credential" in type(error).__name__
        or isinstance(error, ValueError | TypeError | NotImplementedError | ImportError)
        or getattr(error, "errno", None) == errno.ENOSPC
    )


def wait_asked_by(error: Exception) -> float | None:
    """The seconds that a server named, when it said that there were too many requests."""
    if status_of(error) not in (429, 503):
        return None
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    named = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
        r"\bt=(\d+)", headers.get("RateLimit", "")
    )
    return min(float(named[1]), _LONGEST_WAIT) if named else None
