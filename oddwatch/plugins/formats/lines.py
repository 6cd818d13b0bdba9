"""From bytes to whole lines of text, keeping count of the bytes."""

import codecs
import io
from dataclasses import dataclass

import chardet

from oddwatch.plugins import BATCH_ROWS, SourceError
from oddwatch.plugins.formats.chunk import Place
from oddwatch.plugins.formats.stream import BLOCK, WORKBOOKS, Stream

TOO_LONG = f"it is longer than the limit of {BLOCK >> 20} MiB"

# Only one code page is tried: a few accents among many digits cannot tell code pages apart.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def encoding_of(block: bytes, given: str | None) -> str | None:
    """A codec that can start at any line, or None if the bytes are not text."""
    name = given or chardet.detect(block, include_encodings=_ENCODINGS, max_bytes=BLOCK)["encoding"]
    if name is None:
        return None
    codec = codecs.lookup(name).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):  # only the file's start has the byte-order mark
        return f"{codec}-be" if block.startswith("\ufeff".encode(f"{codec}-be")) else f"{codec}-le"
    return codec


@dataclass
class Lines:
    """The lines that follow a place, with their line ends."""

    raw: list[bytes]
    texts: list[str]
    first: int  # the line number of the first line
    more: bool  # the file goes on after them

    @property
    def unended(self) -> int | None:
        if self.texts and not self.texts[-1].endswith(("\n", "\r")):
            return self.first + len(self.texts) - 1
        return None

    def text(self, line: int) -> str:
        return self.texts[line - self.first].rstrip("\r\n")

    def advance(self, place: Place, count: int) -> None:
        if count:
            place.offset += sum(map(len, self.raw[:count]))
            place.line = self.first + count - 1


def read_lines(stream: Stream, place: Place, final: bool, batches: int = 1) -> Lines:
    """Up to `batches` batches of lines. The last lacks its newline only if `final` or `place.overlong`."""
    size, most = batches * BLOCK, batches * BATCH_ROWS
    block = stream.read(place.offset, size)
    if place.encoding == "ascii" and not block.isascii():
        place.encoding = encoding_of(block, None) or "ascii"
    newline, carriage = "\n".encode(place.encoding), "\r".encode(place.encoding)
    before = stream.before(place.offset, len(newline))
    if before == carriage and block.startswith(newline):  # the last read ended between CR and LF
        place.offset += len(newline)
        block = stream.read(place.offset, size)
    if len(newline) == 1:
        raw = block.splitlines(keepends=True)
    else:
        text = io.StringIO(block.decode(place.encoding, "replace"), newline="")
        raw = [line.encode(place.encoding) for line in text]
    first = place.line + (before in (b"", newline, carriage) or not place.line)
    more = len(block) == size or len(raw) > most
    del raw[most:]
    ended = not raw or raw[-1].endswith((newline, carriage))
    if place.overlong and raw:
        place.offset += min(len(raw[0]), len(block))
        place.overlong = len(raw) == 1 and not ended
        return Lines([], [], first, more or len(raw) > 1)
    if not ended and more and len(raw) == 1:
        place.overlong = True
    elif not ended and (more or not final or len(block) % len(newline)):
        raw.pop()
    # A power cut leaves zero bytes in a log, and joining files leaves byte-order marks in the middle.
    texts = [line.decode(place.encoding, "replace").lstrip("\0\ufeff") for line in raw]
    return Lines(raw, texts, first, more)


def begin(stream: Stream, place: Place, encoding: str | None) -> None:
    """Find the first byte of a text file, and its encoding."""
    # A writer that keeps its position after a truncation leaves a hole of zeros before its next line.
    while (block := stream.read(place.offset)).startswith(bytes(4)):
        place.offset += len(block) - len(block.lstrip(b"\0"))
    if block.startswith(WORKBOOKS):
        raise SourceError("it is a compressed workbook or zip archive; unpack it")
    codec = encoding_of(block.replace(bytes(8), b""), encoding)
    if codec is None:
        raise SourceError(
            "it is not text; oddwatch reads Parquet and workbooks, "
            "and CSV, TSV and JSON Lines, also in gzip, xz or bzip2"
        )
    place.encoding = codec
