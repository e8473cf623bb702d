"""YAML as plain data, within limits."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml

from capacity.errors import InputError, quoted
from capacity.kube.json_limits import MAX_DEPTH, MAX_OBJECTS, TOO_DEEP, TOO_DENSE, TOO_MANY, is_too_dense

MAX_ALIASED_VALUES = 100_000

_NULLS = ("", "~", "null", "Null", "NULL")
_NO_KEY = object()
_FIRST_KEYS = ("apiVersion", "kind", "metadata")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class _Open:
    """A mapping or sequence whose end has not come yet."""

    value: Any
    anchor: str | None = None
    values_before: int = 0
    held_before: int = 0
    key: Any = _NO_KEY
    key_mark: Any = None
    merged: dict[str, Any] = field(default_factory=dict)

    def whole(self) -> Any:
        return self.merged | self.value if self.merged else self.value


def yaml_documents(text: bytes, *, is_limited: bool = False) -> Iterator[Any]:
    """Each document, with every scalar but null as a string, so that `on` and `1e3` stay as they were written.

    It is built from the parser's events, because PyYAML's own composer crashes the process on deep nesting and
    expands aliases without bound. The objects in a list are JSON already, which takes a tenth of the memory.
    """
    try:
        for document in _compose(yaml.parse(text, Loader=_Loader), is_limited):
            # Half a YAML file is still YAML, but kubectl writes a list's `kind` after its items.
            if isinstance(document, dict) and {"apiVersion", "items"} <= document.keys() and "kind" not in document:
                raise InputError("the YAML is cut off: its list ends before `kind: List`; save or copy it again")
            yield document
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{_line(error.problem_mark)}not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        raise InputError(f"line {line}: not JSON or YAML text ({error.reason})") from None


def _compose(events: Iterator[yaml.Event], is_limited: bool) -> Iterator[Any]:
    stack: list[_Open] = []
    anchors: dict[str | None, tuple[Any, int]] = {}
    values = aliased = encoded = in_lists = 0
    value: Any
    for event in events:
        if is_limited and values - encoded > MAX_OBJECTS:
            raise InputError(f"{_line(event.start_mark)}{TOO_MANY}")
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
            values += 1
            if event.anchor:
                anchors[event.anchor] = value, 1
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) >= MAX_DEPTH:
                raise InputError(f"{_line(event.start_mark)}{TOO_DEEP}")
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            if is_limited and is_mapping and stack and isinstance(stack[-1].value, list):
                in_lists += 1
                if is_too_dense(in_lists, event.start_mark.index if event.start_mark else 0):
                    raise InputError(f"{_line(event.start_mark)}{TOO_DENSE}")
            stack.append(_Open({} if is_mapping else [], event.anchor, values, values - encoded))
            values += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value = closed.whole()
            if closed.anchor:
                anchors[closed.anchor] = value, values - closed.values_before
            if not stack or _is_listed_object(value, stack):
                encoded = values - closed.held_before - 1  # It counts as one from now on.
                value = msgspec.Raw(msgspec.json.encode(value)) if stack else value
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{_line(event.start_mark)}the alias *{event.anchor} has no finished anchor")
            value, size = anchors[event.anchor]
            values, aliased = values + size, aliased + size
            if aliased > MAX_ALIASED_VALUES:
                raise InputError(f"{_line(event.start_mark)}aliases expand to over {MAX_ALIASED_VALUES:,} values")
        else:
            continue
        if len(stack) == 1 and _starts_another_object(stack[0], value):
            before = stack[0].held_before
            yield stack.pop().whole()
            encoded = values - before - 1
            stack.append(_Open({}, held_before=before + 1))
        if stack:
            _put(stack[-1], value, event)
        elif value is not None:
            yield value


def _is_listed_object(value: Any, stack: list[_Open]) -> bool:
    is_in_a_list = isinstance(stack[-1].value, list) and (len(stack) == 1 or stack[-2].key == "items")
    return is_in_a_list and isinstance(value, dict) and "metadata" in value


def _starts_another_object(document: _Open, key: Any) -> bool:
    """`kubectl get -o yaml >> file` writes no `---`, so the only sign is that the first key comes again."""
    if key not in _FIRST_KEYS or document.key is not _NO_KEY or not isinstance(document.value, dict):
        return False
    return len(document.value) > 1 and bool(key == next(iter(document.value)))


def _put(into: _Open, value: Any, event: yaml.Event) -> None:
    if isinstance(into.value, list):
        into.value.append(value)
    elif into.key is _NO_KEY:
        if isinstance(value, dict | list):
            raise InputError(f"{_line(event.start_mark)}a key must be text; is this a template that was not rendered?")
        if value and value.startswith("\N{NO-BREAK SPACE}"):  # The key would land at another level.
            raise InputError(f"{_line(event.start_mark)}indent with plain spaces")
        into.key, into.key_mark = "null" if value is None else value, event.start_mark
    else:
        if into.key == "<<":
            for merged in value if isinstance(value, list) else [value]:
                into.merged = (merged if isinstance(merged, dict) else {}) | into.merged
        elif into.value.setdefault(into.key, value) != value:
            problem = f"{quoted(into.key)} is given twice; remove one, or put a line of --- between two objects"
            raise InputError(f"{_line(into.key_mark)}{problem}")
        into.key = _NO_KEY


def _line(mark: Any) -> str:
    return f"line {mark.line + 1}: " if mark else ""
