"""The project's own types as JSON, and back."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple

from capacity.resources import Resources
from capacity.resources.names import Number

T = TypeVar("T")

_ROWS_AT_ONCE = 50  # Their text stays in the processor's cache.


def encode_hook(value: object) -> object:
    if isinstance(value, Resources):
        return value.numbers()
    raise NotImplementedError(type(value))


def decode_hook(kind: type, value: Any) -> object:
    if kind is Resources:
        return _resources(*value.items())
    raise NotImplementedError(kind)


@lru_cache(1024)
def _resources(*numbers: tuple[str, Number]) -> Resources:
    """Most rows have the same as many others."""
    return Resources.from_numbers(dict(numbers))


def schema_hook(kind: type) -> dict[str, Any]:
    if kind is Resources:
        about = "Amounts by Kubernetes resource name: CPU in cores, memory in bytes."
        return {"type": "object", "additionalProperties": {"type": "number"}, "description": about}
    raise NotImplementedError(kind)


to_json = msgspec.json.Encoder(enc_hook=encode_hook).encode


def indented_json(value: object) -> Iterator[bytes]:
    """In pieces, since a large report's text takes more memory than all of its rows."""
    if not isinstance(value, msgspec.Struct) or value.__struct_config__.omit_defaults:
        yield _indented(value) + b"\n"
        return
    for number, (name, part) in enumerate(zip(value.__struct_encode_fields__, astuple(value), strict=True)):
        yield b",\n" if number else b"{\n"
        if not (isinstance(part, list) and part):
            yield _indented({name: part})[2:-2]
            continue
        opening, closing = b"  %b: [\n" % to_json(name), b"\n  ]"
        for first in range(0, len(part), _ROWS_AT_ONCE):
            yield b",\n" if first else opening
            yield _indented({name: part[first : first + _ROWS_AT_ONCE]})[2 + len(opening) : -2 - len(closing)]
        yield closing
    yield b"\n}\n"


def _indented(value: object) -> bytes:
    return msgspec.json.format(to_json(value), indent=2)


def to_plain(value: object) -> Any:
    """Dicts, lists, strings and numbers, exactly as a reader of the JSON gets them."""
    return msgspec.json.decode(to_json(value))


def from_plain(plain: object, kind: type[T]) -> T:
    return msgspec.convert(plain, kind, dec_hook=decode_hook)


def from_json(texts: Iterable[str], kind: type[T]) -> list[T]:
    return [*map(msgspec.json.Decoder(kind, dec_hook=decode_hook).decode, texts)]


def digest(value: object) -> str:
    """A short name for a value's content, the same in every process."""
    return digest_of(to_json(value))


def digest_of(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=12).hexdigest()
