"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from capacity.wording.csv_columns import RELEASED_FIELDS, ReleasedFields

_Layout = tuple[tuple[str, ...], tuple[str, ...]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_GPU_KIND = ("model", "unit", "profile", "resource")


def to_csv(rows: Iterable[Mapping[str, Any]], columns: Iterable[str] = (), table: str = "") -> str:
    """Maps become columns such as `requested.cpu`, and null an empty cell. With no rows, the heading is `columns`.

    The columns that `table` had when it was released keep their places.
    """
    # Rows share their columns' names, since a dict for each of 150,000 would take hundreds of megabytes.
    layouts: dict[_Layout, _Layout] = {}
    cells = []
    for row in rows:
        released, added = _released_and_added(row, table)
        layout = tuple(released), tuple(added)
        cells.append((layouts.setdefault(layout, layout), (*released.values(), *added.values())))
    named: list[Any] = list(layouts) or [_released_and_added(dict.fromkeys(columns), table)]
    heading = dict.fromkeys(name for part in zip(*named, strict=True) for name in _heading(part))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_not_a_formula, heading))
    for (old, new), values in cells:
        writer.writerow(map(_not_a_formula, map(dict(zip(old + new, values, strict=True)).get, heading)))
    return text.getvalue()


def _heading(rows: Iterable[Iterable[str]]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    groups = list(dict.fromkeys(name.partition(".")[0] for name in names))
    return sorted(names, key=lambda name: groups.index(name.partition(".")[0]))


def _released_and_added(row: Mapping[str, Any], table: str) -> tuple[dict[str, object], dict[str, object]]:
    fields = RELEASED_FIELDS.get(table)
    if fields and "section" in fields:
        fields = {**fields, **RELEASED_FIELDS.get(row["section"], {})}
    released, added = _split(row, fields) if fields else (row, {})
    return dict(_cells(released)), dict(_cells(added))


def _split(row: Mapping[str, Any], fields: ReleasedFields) -> tuple[dict[str, Any], dict[str, Any]]:
    released = {name: row[name] for name in fields if name in row}
    added = {name: value for name, value in row.items() if name not in fields}
    for name, value in released.items():
        if (within := fields[name]) and isinstance(value, dict):
            released[name], added[name] = _split(value, within)
        elif within and isinstance(value, list):  # Of GPUs, whose kind is in each column's name.
            halves = [_split(each, within) for each in value]
            released[name] = [old for old, _ in halves]
            added[name] = [new | {part: old[part] for part in _GPU_KIND} for old, new in halves]
    return released, added


def _cells(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in row.items():
        if isinstance(value, dict) and "text" not in value:
            yield from _cells(value, f"{prefix}{name}.")
        elif name == "gpus" and isinstance(value, list):
            for gpus in value:
                kind = " ".join(filter(None, (gpus[part] for part in _GPU_KIND)))
                yield from _cells({key: count for key, count in gpus.items() if key not in _GPU_KIND}, f"gpus.{kind}.")
        else:
            yield prefix + name, "; ".join(map(_text, value)) if isinstance(value, list) else _scalar(value)


def _scalar(value: object) -> object:
    return _text(value) if isinstance(value, dict | bool) else value


def _text(value: object) -> str:
    if isinstance(value, dict) and (words := value.get("text") or value.get("message")):
        return str(words)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _not_a_formula(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a cluster's text as a formula."""
    is_formula = isinstance(cell, str) and (cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith("="))
    return f"'{cell}" if is_formula else cell
