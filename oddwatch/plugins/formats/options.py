"""The file source's options, for what cannot be detected from the file itself."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, field_validator

from oddwatch.plugins import ConfigPath, Options
from oddwatch.plugins.formats.times import EPOCH_UNITS


class FileOptions(Options):
    path: ConfigPath
    """A file, a folder, or a glob such as `exports/*.csv`. The content tells each file's format."""

    time: str | None = None
    """The column that holds the time. By default it is found by its name and its cells."""

    time_format: str | None = None
    """A strptime pattern; `s`, `ms`, `us` or `ns` for a count since 1970; or `excel` for its day numbers."""

    dayfirst: bool | None = None
    """Whether 03/04/2024 is in April. Needed only where no date in the file settles it."""

    year: int | None = Field(None, ge=1900, lt=2200)
    """The year of the first row. Needed only where the times have none, and no date is above the header."""

    sheet: str | None = Field(None, pattern=r"^[^\x00]+$")
    """The name of a workbook's sheet. Needed only where several hold a table."""

    encoding: str | None = None
    """The text's encoding. UTF-8, UTF-16, UTF-32 and Windows-1252 need no mention."""

    delimiter: str | None = None
    """The character between cells, or `tab`. Comma, semicolon, tab, bar and space need no mention."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where every number could be read both ways, as 1,234 can."""

    @field_validator("time_format")
    @classmethod
    def _usable_format(cls, pattern: str | None) -> str | None:
        if pattern is None or pattern in (*EPOCH_UNITS, "excel"):
            return pattern
        try:
            if datetime.strptime(datetime(2024, 3, 1, tzinfo=UTC).strftime(pattern), pattern).year == 2024:  # noqa: DTZ007
                return pattern
        except Exception:  # a repeated directive surfaces as re.error
            pass
        raise ValueError('expected s, ms, us, ns, excel, or a pattern with a year, such as "%d.%m.%Y %H:%M"')

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "\n".encode(name or "ascii")
        except LookupError, ValueError:
            raise ValueError('expected the name of an encoding, such as "utf-8" or "cp1251"') from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError('expected one character, such as ";", or "tab"')
        return delimiter
