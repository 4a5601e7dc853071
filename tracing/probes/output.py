"""Reads what `bpftrace -f json` prints."""

import json
import re
from typing import Any

from pydantic import BaseModel

from tracing.probes import READY


class Bucket(BaseModel):
    min: int | None = None
    max: int | None = None
    count: int


class Findings(BaseModel):
    lines: list[str] = []
    counts: dict[str, int] = {}
    tables: dict[str, dict[str, int]] = {}
    histograms: dict[str, list[Bucket]] = {}


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def parse_output(text: str) -> Findings:
    """Raises ValueError if a record is not what bpftrace writes."""
    found: dict[str, Any] = {"lines": [], "counts": {}, "tables": {}, "histograms": {}}
    try:
        for record in (json.loads(line) for line in text.splitlines() if line.startswith("{")):
            kind, data = record["type"], record["data"]
            if kind == "printf" and data.strip() != READY:
                found["lines"].append(_printable(data))
            for variable, value in data.items() if kind in ("map", "hist") else ():
                name = _printable(variable).removeprefix("@")
                if kind == "hist":
                    found["histograms"][name] = value
                elif isinstance(value, dict):
                    rows = sorted(value.items(), key=lambda row: -row[1])
                    found["tables"][name] = {_printable(key): count for key, count in rows}
                else:
                    found["counts"][name] = value
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("a malformed record") from error
    return Findings.model_validate(found)


def reason_names(tracepoint_format: str) -> dict[str, str]:
    """The running kernel's own names for its drop reasons, by number."""
    return dict(re.findall(r'\{ *(\d+), "(\w+)" *\}', tracepoint_format))
