"""From the bytes that people save to the JSON documents in them."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import TypeVar

import msgspec

from capacity.errors import InputError
from capacity.kube.json_limits import check_document_count, check_structure
from capacity.kube.yaml import yaml_documents

T = TypeVar("T")

GZIP_START = b"\x1f\x8b"

# What kubectl prints around its output: warnings, and klog lines such as `E0102 15:04:05.000000 …`.
# And the fences that come along when text is copied from a chat or a README.
_NOISE = rb"(?:```|Warning:|WARNING:|No resources found|Cluster info dumped to |[IWE]\d{4} \d\d:\d\d:\d\d)[^\n]*\n?"
_LEADING_NOISE = re.compile(rb"(?:\s*" + _NOISE + rb")*")
_NOISE_LINES = re.compile(rb"^" + _NOISE, re.MULTILINE)
_CONTAINER_LOGS = re.compile(rb"^==== START logs for .*?==== END logs for [^\n]*", re.MULTILINE | re.DOTALL)
# These two are left by joining files.
_DASHES = re.compile(rb"^---", re.MULTILINE)
_BYTE_ORDER_MARKS = re.compile(rb"^\xef\xbb\xbf", re.MULTILINE)
_JSON_START = re.compile(rb"\s*[\[{]")
_START_BYTES = 4 * 2**20
_NOT_UNICODE = "not UTF-8 or UTF-16 text; save it as UTF-8"
# What pasting and editing leave behind. The parser stumbles only later, or takes it for text.
_TRAPS = {
    "a no-break space in place of a space": re.compile(rb"^[ -]*(?:[\w./][\w./-]*:)?\xc2\xa0", re.MULTILINE),
    "a template's {{ … }}; render it first, as with `helm template`": re.compile(rb"(?:^|:|^ *-) *\{\{", re.MULTILINE),
    "a // comment, which JSON and YAML lack": re.compile(rb"\A[ \t]*//"),
}
_split_json = msgspec.json.Decoder(msgspec.Raw).decode_lines


def read_documents(data: bytes, decode: Callable[[bytes | msgspec.Raw], T], most_bytes: int | None = None) -> list[T]:
    """Apply `decode` to the JSON of each document in a JSON or YAML file, which may be gzipped.

    `most_bytes` marks somebody else's data, whose nesting and number of objects are checked before it is parsed.
    """
    is_limited = most_bytes is not None
    if (
        is_limited
        and data.startswith(GZIP_START)
        and _JSON_START.match(start := next(unzipped(data, _START_BYTES), b""))
    ):
        check_structure(start)  # What is already too much here need not be unzipped whole.
    text = _utf8_of(data, most_bytes)
    if (noise := _LEADING_NOISE.match(text)) and noise.end():
        text = b"\n" * noise[0].count(b"\n") + text[noise.end() :]
    try:
        if _JSON_START.match(text):
            return _json_documents(text, decode, is_limited)
        documents = yaml_documents(_without_noise(text), is_limited=is_limited)
        return [decode(msgspec.json.encode(document)) for document in documents]
    except InputError as error:
        raise InputError(f"{error}{_likely_cause(text)}") from None
    except RecursionError:
        raise InputError("nested too deeply to be Kubernetes objects") from None
    except UnicodeDecodeError:
        raise InputError(_NOT_UNICODE) from None


def _likely_cause(text: bytes) -> str:
    for trap, pattern in _TRAPS.items():
        if found := pattern.search(text, 0, _START_BYTES):
            line = text.count(b"\n", 0, found.start()) + 1
            return f" (line {line} has {trap})"
    return ""


def text_of(data: bytes, most_bytes: int) -> str:
    try:
        return _utf8_of(data, most_bytes).decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: {_NOT_UNICODE}") from None


def _utf8_of(data: bytes, most_bytes: int | None) -> bytes:
    """Unzipped, and as UTF-8 with no byte order mark."""
    if most_bytes is not None and exceed([data], most_bytes):
        raise InputError(f"larger than the limit of {most_bytes / 2**20:g} MiB")
    if not data.startswith(GZIP_START):
        return _as_utf8(data)
    text = io.BytesIO()  # It grows in place and hands over its bytes as they are. Joining would hold them twice.
    text.writelines(unzipped(data, 2**20))
    return _as_utf8(text.getvalue())


def exceed(files: Iterable[bytes], most_bytes: int) -> bool:
    """Whether they are too large together, once unzipped. Nothing is kept, so a gzip bomb costs no memory."""
    sizes = (len(piece) for data in files for piece in unzipped(data, 2**20))
    return any(total > most_bytes for total in accumulate(sizes))


def unzipped(data: bytes, piece_bytes: int) -> Iterator[bytes]:
    if not data.startswith(GZIP_START):
        yield data
        return
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while piece := file.read(piece_bytes):
                yield piece
    except EOFError:
        raise InputError("the gzip data is cut off; save or copy it again") from None
    except (OSError, zlib.error) as error:
        raise InputError(f"damaged gzip data: {error}") from None


def _as_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    try:
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except UnicodeError as error:
        raise InputError(f"not JSON or YAML text ({error})") from None


def _without_noise(text: bytes) -> bytes:
    """Keeps the line count, so that errors still name the right line."""
    for sign, pattern in ((b"\xef", _BYTE_ORDER_MARKS), (b"==== START", _CONTAINER_LOGS), (b"", _NOISE_LINES)):
        if sign in text:  # Far quicker than a pattern that starts with `^`.
            text = pattern.sub(lambda found: b"\n" * found[0].count(b"\n"), text)
    return text


def _json_documents(text: bytes, decode: Callable[[bytes | msgspec.Raw], T], is_limited: bool) -> list[T]:
    def checked(document: bytes | msgspec.Raw) -> T:
        if is_limited:
            check_structure(document)
        return decode(document)

    try:
        return [checked(text)]  # The usual case, in one pass over the file.
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise _json_error(text, error) from None
    text = _DASHES.sub(b"", _without_noise(text))
    if is_limited:
        check_document_count(text)
    try:
        return [checked(raw) for raw in _split_json(text)]
    except msgspec.DecodeError as error:
        raise _json_error(text, error) from None


def _json_error(text: bytes, error: msgspec.DecodeError) -> InputError:
    found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
    offset = int(found[2]) if found else len(text.rstrip())
    line, column = text.count(b"\n", 0, offset) + 1, offset - text.rfind(b"\n", 0, offset)
    problem = f"not valid JSON: {found[1]}" if found else "the JSON is cut off; save or copy it again"
    return InputError(f"line {line}, column {column}: {problem}")
