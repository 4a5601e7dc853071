"""A folder that holds a user's own files, many under names that the lab uses somewhere."""

import os
from contextlib import contextmanager, suppress

from analysis.formats import store
from analysis.formats.outputs import OUTPUTS
from scenarios.errors import InvalidInput

_OF_THE_LAB = {
    pattern.replace("*", "1")
    for outputs in OUTPUTS.values()
    for pattern in (*outputs.replaced, *outputs.new)
}
_NAMES = sorted(
    _OF_THE_LAB
    | {f"{name}.old" for name in _OF_THE_LAB if name.startswith("report.")}
    | {"notes.md", "results.csv", "index.html", "server.conf", ".hidden", "my $(notes)/report.md"}
    | {"cells/notes.txt", "history/notes.txt", "2020-01-01/raw/trial-01/client.log"}
)
_TEXTS = (
    b"",
    b"# Notes\n",
    b"cell,status\r\n1,2\r\n",
    b'{"format": 2}\n',
    b"<!DOCTYPE html>\n\xff",
)


def _state(path):
    found = path.lstat()
    content = path.readlink() if path.is_symlink() else path.read_bytes()
    return content, found.st_ino, found.st_mode, found.st_mtime_ns


def _is_refused(folder, command):
    try:
        store.check_outputs(folder, command)
        store.check_free(folder)
    except InvalidInput:
        return True
    return False


@contextmanager
def full_of_a_users_files(folder, command, chance):
    """Puts nearly every name there that the command does not refuse before it begins, and checks
    at the end of the block that each file is as it was. `chance` is a seeded Random."""
    folder.mkdir(parents=True, exist_ok=True)
    (target := folder / "linked-to.txt").write_text("Links lead here.\n")
    before = {target: _state(target)}
    for name in chance.sample(_NAMES, len(_NAMES) * 9 // 10):
        path = folder / name
        if os.path.lexists(path) or any(parent in before for parent in path.parents):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if chance.random() < 0.2:
            path.symlink_to(target)
        else:
            path.write_bytes(chance.choice(_TEXTS))
        if not _is_refused(folder, command):
            before[path] = _state(path)
            continue
        path.unlink()
        with suppress(OSError):
            os.removedirs(path.parent)
    assert len(before) > 10
    yield
    assert {path: _state(path) for path in before} == before
