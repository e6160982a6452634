"""Read the text files that users type."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from acclimate.types import InputError

# A few words are too little to tell other code pages apart: given them all, "café" is misread.
_OTHER_ENCODINGS = ["utf_16", "utf_32", "cp1252"]
_MOST_ODD = 0.6  # By default, the library refuses a short list with many accents.
_MISREAD_WORD = re.compile(r"\b[À-ÿ]{3,}\b")  # Cyrillic or Greek, taken for Windows-1252.


def read_text(path: Path) -> str:
    """The text, with each kind of line end as a newline."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        text = content.decode("utf-8-sig")  # The library takes some short UTF-8 texts for Windows-1252.
    except UnicodeDecodeError:
        match = from_bytes(content, cp_isolation=_OTHER_ENCODINGS, threshold=_MOST_ODD).best()
        if match is None or _MISREAD_WORD.search(str(match)):
            raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it again as UTF-8.") from None
        text = str(match)
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters, so it is not plain text. Save it again as UTF-8, without them.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
