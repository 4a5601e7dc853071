"""Every field has the right type, but rows repeat, are missing, or name what is not there."""

import json
import tempfile
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.rig import DATA
from tests.rig import in_process, load
from tests.test_damage import KINDS, lay_out, places

# Settings and descriptions of machines, which nothing refers to.
NOT_REFERRED_TO = {"scenario", "planned_scenario", "machine", "build", "crypto_build", "warnings"}


def inconsistent(value):
    """Yields what can stand in place of a list, a table or a name."""
    if isinstance(value, list) and value:
        yield from ([value[0], *value], value[1:])
        yield from (value[:-1], value[:1], value[::-1], []) if value[1:] else ()
        first, last = value[0], value[-1]
        for key in first if isinstance(first, dict) else ():
            if first[key] != last[key]:
                yield from (
                    [first | {key: last[key]}, *value[1:]],
                    [*value[:-1], last | {key: first[key]}],
                )
    elif isinstance(value, dict) and len({type(each) for each in value.values()}) == 1:
        (_, first), *rest = value.items()
        yield from (dict(rest), {**value, "7": first})
    elif isinstance(value, str) and " " not in value:
        yield "nowhere"
    elif type(value) is int and value < 10:  # it may be a place in a list
        yield 99


def changes(document):
    return [
        (path, value)
        for path in places(document)
        if not NOT_REFERRED_TO & set(path)
        for value in inconsistent(reduce(getitem, path, document))
    ]


def check_commands(commands, folder, out):
    for place, words in enumerate(commands):
        done = in_process(*words, "--out", Path(out, str(place)), check=False)
        assert done.returncode in ((0, 1, 2, 4) if words[0] == "history" else (0, 2, 4))
        assert done.returncode != 2 or str(folder) in done.stderr, done.stderr


def read_changed(kind, choose):
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as out:
        file, commands = lay_out(Path(name), kind)
        document = load(file)
        path, value = choose(changes(document))
        reduce(getitem, path[:-1], document)[path[-1]] = value
        file.write_text(json.dumps(document))
        check_commands(commands, name, out)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(data=st.data())
def test_an_inconsistent_document_gets_a_named_refusal_or_a_reading(kind, data):
    read_changed(kind, lambda every: data.draw(st.sampled_from(every)))


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
def test_every_inconsistency(kind, tmp_path):
    for change in changes(load(lay_out(tmp_path, kind)[0])):
        read_changed(kind, lambda _, change=change: change)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["result", "compare", "timeline", "capacity", "trial", "profile"])
def test_every_file_that_a_document_refers_to_may_be_missing(kind, tmp_path):
    (folder := tmp_path / "stored").mkdir()
    _, commands = lay_out(folder, kind)
    for number, path in enumerate(sorted((folder / "in").rglob("*"))):
        hidden = path.rename(tmp_path / "hidden")
        check_commands(commands, folder, tmp_path / str(number))
        hidden.rename(path)


def report_on_handshakes(folder, change, check=0):
    document = load(DATA / "format-1-documents/negotiate.json")
    document["rows"] = change([row for row in document["rows"] if row["server"] == "openvpn"])
    (folder / "negotiate.json").write_text(json.dumps(document))
    said = in_process("report", folder, check=check).stderr
    return said if check else (folder / "report.md").read_text()


def test_a_repeated_handshake_is_refused_by_name(tmp_path):
    said = report_on_handshakes(tmp_path, lambda rows: [*rows, rows[0]], check=2)
    assert "negotiate.json is damaged" in said and "the same handshake" in said


def test_a_cipher_stays_in_its_clients_column(tmp_path):
    assert "| AES-256-GCM | CHACHA20-POLY1305 |" in report_on_handshakes(
        tmp_path, lambda r: r[::-1]
    )
    assert "| not tried | CHACHA20-POLY1305 |" in report_on_handshakes(tmp_path, lambda r: r[3:])


def test_another_cipher_without_a_ratio_is_not_called_the_same(tmp_path):
    def without_a_ratio(rows):
        before, after = rows[1] | {"verdict": "baseline"}, rows[3] | {"verdict": "undecided"}
        return [before, after | {"ratio": None}]

    text = report_on_handshakes(tmp_path, without_a_ratio)
    assert "at a speed that was not measured" in text and "as before" not in text
