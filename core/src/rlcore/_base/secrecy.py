"""Tell a secret by its name or its form, and keep it out of text that is shown or written."""

import logging
import re
from functools import cache

_KEYS = "api|access|secret|private|licen[cs]e|auth|signing|encryption|account|subscription|ssh"
_NAME = (
    rf"(?:pass(?:word|wd|phrase|code)s?|secrets?|credentials?|authorization|(?:{_KEYS})[-_ ]?keys?"
    r"|(?<![be]os_)(?<!pad_)(?<!unk_)(?<!mask_)token|(?<![a-z])(?:pwd?|pass|auth|cookie))"
    r"(?:[-_]?\d+|[-_]id)?"
)
_RANDOM = r"(?=[\w+/=.-]{0,200}?\d)[\w+/=.-]{16,}"
_VALUE = r"""(?!\$\{env:|\d+(?![\w.-]))('[^']+'|"[^"]+"|[^\s'",;&}]+)"""
_FORMS = (
    r"://[^\s/:@]*:(?!\d+/|\$\{env:)(?<!\{env:)(\S{1,500})@",  # A URL's password,
    rf"://({_RANDOM})@",  # or the token in its user's place.
    rf"""(?:{_NAME}(?:=|['"]: ?|: ?(?=[^\s,]*\d))|--[\w-]{{0,50}}{_NAME} ){_VALUE}""",
    rf"[?&](?:key|sig|[\w-]{{0,20}}signature)={_VALUE}",
    r"\b(?-i:Bearer) ([\w+/=.~-]{8,})",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY[^'\"]*)",
    r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)",
    # Keys that say whose they are, and JSON web tokens.
    r"(?<![\w-])(?-i:((?:[sr]k[-_]|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AIza|eyJ)[\w.-]{20,}"
    r"|hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}))",
)
"""In each, the one group is the secret."""
_SHORTEST = 4
_known: set[str] = set()


@cache
def _forms() -> re.Pattern[str]:
    return re.compile("|".join(_FORMS), re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    """As `db_password` and `apiKey` are, and `max_tokens`, `token_file` and a class are not."""
    return ":" not in name and bool(re.search(f"(?i){_NAME}$", name))


def is_secret(name: str, value: object) -> bool:
    """Whether a value gives itself away, perhaps together with the name that it has."""
    if type(value) is int:
        return bool(re.search(r"(?i)(pass(word|wd|code)|api[-_]?key)$", name))
    if not isinstance(value, str):
        return False
    is_hinted = re.search(f"(?i)key$|{_NAME}", name) and not re.search("(file|path|dir)$", name)
    return bool(_forms().search(value) or (is_hinted and re.fullmatch(_RANDOM, value)))


def note_secret(text: str) -> None:
    """From now on `scrubbed` knows it in any form."""
    if len(text) >= _SHORTEST:
        _known.update((text, repr(text)[1:-1]))


def scrubbed(text: str) -> str:
    """With *** in place of each secret."""

    def hide(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return f"{found.string[found.start() : start]}***{found.string[end : found.end()]}"

    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return _forms().sub(hide, text)


def _scrub_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = scrubbed(record.getMessage()), ()
    return True


logging.getLogger("rlcore").addFilter(_scrub_record)
