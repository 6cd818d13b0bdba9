"""Keeps the config's secrets out of whatever is logged, shown or stored."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel, SecretStr

_PASSWORD_IN_URL = re.compile(r'(://[^/\s:@"]*:)([^\s/"]+)(@)')
_SHORTEST = 4  # masking a shorter secret would garble messages and protect nothing
_LONGEST_WORD = 8  # a secret this short is masked only as a whole word, since it may occur by chance
_WORD_START = r"(?:(?<![^\W_])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))"


class Secrets:
    def __init__(self) -> None:
        self._masks: dict[str, str] = {}

    def add(self, secret: str, mask: str = "***") -> None:
        passwords = [match[2] for match in _PASSWORD_IN_URL.finditer(secret)]
        for text in (secret, secret.strip(), *passwords):
            as_bytes = text.encode(errors="surrogateescape")  # the environment need not hold UTF-8
            in_urls = unquote(text), quote(as_bytes, safe=""), quote_plus(as_bytes)
            for form in (text, *in_urls, repr(text)[1:-1], repr(as_bytes)[2:-1], json.dumps(text)[1:-1]):
                if len(form) >= _SHORTEST:
                    self._masks.setdefault(form, mask)

    def add_from(self, options: object) -> None:
        """Add every `SecretStr` in these options, however deeply nested."""
        if isinstance(options, SecretStr):
            self.add(options.get_secret_value())
        elif isinstance(options, BaseModel | Mapping):
            self.add_from(list(dict(options).values()))
        elif isinstance(options, list | tuple | set | frozenset):
            for item in options:
                self.add_from(item)

    def hide(self, text: str) -> str:
        if found := sorted((secret for secret in self._masks if secret in text), key=len, reverse=True):
            text = re.sub("|".join(map(_pattern, found)), lambda match: self._masks[match[0]], text)
        return _PASSWORD_IN_URL.sub(r"\1***\3", text)


def _pattern(secret: str) -> str:
    is_word = secret.isalnum() and len(secret) <= _LONGEST_WORD
    return rf"{_WORD_START}{secret}(?![^\W_])" if is_word else re.escape(secret)
