"""The one place where the bytes of a user's file become text."""

import logging
import re
from os import PathLike
from pathlib import Path

import chardet

from relay_env.errors import InputError

_FOREIGN_WORD = re.compile(r"\w{0,12}[^\0-\x7f]\w{0,12}")


def read_text(path: str | PathLike[str], max_bytes: int) -> str:
    """The text of a file in any encoding, or an `InputError` that names the file and the cause.

    Bytes alone cannot prove a code page, so one that is no Unicode is named on the terminal, with
    a word as it was read.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError, RuntimeError) as error:  # RuntimeError: `~name` is nobody
        cause = str(getattr(error, "strerror", error)).lower()
        raise InputError(f"cannot read {path}: {cause}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is too large: it may have at most {max_bytes:,} bytes")
    data = data.removesuffix(b"\n\x1a")  # the mark with which DOS ends a file
    # Plain ASCII such as "A+BcDe-" would pass for UTF-7.
    encoding = chardet.detect(data, max_bytes=max_bytes, exclude_encodings=["utf-7"])["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not text; save it as plain text, in UTF-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is damaged at byte {error.start}; save it as UTF-8") from None
    if not encoding.lower().startswith("utf") and (word := _FOREIGN_WORD.search(text)):
        logging.getLogger(__name__).warning(
            "%s is read as %s, with words such as %r. If they are garbled, save it as UTF-8.",
            *(path, encoding, word[0]),
        )
    return text
