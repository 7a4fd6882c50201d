"""Finding a URL's driver in fsspec, and setting it up for long downloads."""

import re
from typing import Any

from leanfeed._errors import InputError, printable, require

FileSystem = Any  # fsspec has no types

_PACKAGES = {
    **dict.fromkeys(["s3", "s3a"], ("s3fs", "s3")),
    **dict.fromkeys(["http", "https"], ("aiohttp", "http")),
    "hf": ("huggingface_hub", "hub"),
}
_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 120


def connect(url: str, **options: object) -> tuple[FileSystem, str]:
    """The file system, and the URL's path on it."""
    import fsspec

    protocols = re.findall(r"(?:^|::)([\w+.-]+)(?=://|::)", url)
    for protocol in protocols:
        if protocol in _PACKAGES:
            require(*_PACKAGES[protocol])
        if protocol in ("http", "https"):
            web = _web_options(fsspec.config.conf)
            options |= web if protocol == protocols[0] else {protocol: web}
    try:
        fs, path = fsspec.url_to_fs(url, **options)
    except ValueError as error:
        raise InputError(
            f"{printable(url)}: {printable(error)}.\n"
            'Give a path, or a URL that fsspec knows, such as "s3://bucket/name".'
        ) from None
    except ImportError as error:  # fsspec's message names what to install
        message = f"{printable(url)} needs a driver that is not installed. {printable(error)}"
        raise ModuleNotFoundError(message, name=error.name) from error
    except OSError as error:  # some drivers connect, or open an archive, at once
        raise InputError(
            f"{printable(url)} can't be opened: {type(error).__name__}: {printable(error)}\n"
            "Check the address, and this machine's network and credentials."
        ) from error
    return fs, path


def _web_options(configured: dict[str, dict[str, Any]]) -> dict[str, object]:
    """By itself aiohttp gives a download five minutes in all, and ignores proxies."""
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
    client = {"timeout": timeout, "trust_env": True}
    for protocol in ("http", "https"):
        client |= configured.get(protocol, {}).get("client_kwargs", {})
    return {"client_kwargs": client}
