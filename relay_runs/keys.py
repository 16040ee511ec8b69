"""Keeping API keys out of all that is written or shown."""

import os
import re
from base64 import b64encode
from urllib.parse import quote, unquote

from relay_env.errors import InputError

HIDDEN = "***"
_URL = re.compile(r"(https?://)(?:(\S*)@)?([^\s/?#]*)([^\s?#]*)(?:[?#](\S*))?", re.IGNORECASE)
# Some gateways take the key as a part of the path, so only plain words and versions are shown.
_PLAIN_SEGMENT = re.compile(r"[a-z]{0,12}|v\d{1,2}[a-z]*\d?")
_SHORTEST_KEY = 8  # servers that need no key are given words such as EMPTY


def api_key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def _bare(url: re.Match[str]) -> str:
    scheme, login, host, path, query = url.groups()
    segments = (part if _PLAIN_SEGMENT.fullmatch(part) else HIDDEN for part in path.split("/"))
    login, query = f"{HIDDEN}@" * bool(login), f"?{HIDDEN}" * bool(query)
    return f"{scheme}{login}{host}{'/'.join(segments)}{query}"


def redacted(text: str) -> str:
    """`text` without OPENAI_API_KEY, and without any part of a web address that could be a key."""
    return _URL.sub(_bare, without_keys(text))


def without_keys(text: str, address: str = "", shortest: int = _SHORTEST_KEY) -> str:
    """`text` without any key that is sent to `address`, in the forms in which it may come back."""
    keys = {api_key()}
    if url := _URL.match(address):
        _, login, _, path, query = url.groups("")
        user, _, password = map(unquote, login.partition(":"))
        keys |= {user, password, b64encode(f"{user}:{password}".encode()).decode() * bool(login)}
        keys |= {part for part in path.split("/") if not _PLAIN_SEGMENT.fullmatch(part)}
        keys |= {part.split("=", 1)[-1] for part in query.split("&")}
    forms = {form for key in keys for form in (key, unquote(key), quote(key, safe=""))}
    forms |= {form.replace("/", r"\/") for form in forms}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, HIDDEN) if len(form) >= shortest else text
    return text


def refuse_keys(text: str, place: str) -> None:
    """For text that must be stored just as it is, in `place`."""
    if redacted(text) != text:
        raise InputError(
            f"{redacted(text)} may hold a key, and would be stored in {place}; "
            "set OPENAI_BASE_URL instead"
        )


def require_address(url: str | None) -> None:
    """Refuse a server's address at once if `redacted` could not find the keys in it."""
    if url and not _URL.fullmatch(url.strip()):
        raise InputError("the server's address must look like http://127.0.0.1:8000/v1")
