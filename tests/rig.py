"""Runs the product as a user does, and looks at the processes that it starts."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from bench.rig import PROGRAM
from lab.cli.main import main
from lab.setup import debian
from lab.setup.cache import cached
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import host_arch

# Most tests need only one core. So `make test` and `make test-guests` have two workers, each on
# its own cores, and neither takes the machine's lock. The mark `whole_machine` runs a test alone.
WORKER = os.environ.get("PYTEST_XDIST_WORKER")
_WITHOUT_THE_LOCK = (
    *(sys.executable, "-P", "-c"),
    "from lab.machines import lock; lock.acquire = lambda *_: 0\n"
    "from lab.cli.main import main; main()",
)
COMMAND = _WITHOUT_THE_LOCK if WORKER else (PROGRAM,)

BRIEFLY = ("--duration", "0.5", "--repeats", "1")
# Long enough for the 100 samples that shares need, even where both ends share one core.
FOR_SHARES = ("--duration", "1.5", "--repeats", "1")
REAL_MACHINE = SimpleNamespace(timeout_scale=1, is_emulated=False)
# The program, with limits that a test need not wait 20 s for.
IMPATIENT = (
    sys.executable,
    "-c",
    "from lab.machines import channel; channel.SILENCE_LIMIT_SECONDS = 7\n"
    "from lab.machines import hosts\n"
    "hosts._SESSION_OPTIONS = ('ServerAliveInterval=2', *hosts._SESSION_OPTIONS[1:])\n"
    "from lab.cli.main import main; main()",
)


def ovpnlab(*words, check=0, before=(), **options):
    """`check` is the exit code to expect."""
    command = [*before, *COMMAND, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert check is False or done.returncode == check, done.stderr
    return done


def document(*words, out, **options):
    return json.loads(ovpnlab(*words, "--out", out, "--json", **options).stdout)


def was_disturbed(folder):
    """Returns whether other tasks or a hypervisor disturbed any trial in the folder."""
    texts = (path.read_bytes() for path in folder.rglob("trial.json") if path.is_file())
    return any(re.search(rb'"kind": ?"(other-tasks|hypervisor)"', text) for text in texts)


def undisturbed(*words, out, measure=document):
    """As `document`, for a test of a rate or of a limit. Like a user, it runs the command again
    when the lab says that it was disturbed. No figure decides that, and the third run stands."""
    for attempt in (1, 2):
        found = measure(*words, out=out)
        documents = [found, *map(load, out.rglob("result.json"))]
        cautions = [each for one in documents for each in one["cautions"]]
        if all(each["code"] != "disturbed" for each in cautions):
            return found
        out.rename(out.with_name(f"{out.name}-disturbed-{attempt}"))
    return measure(*words, out=out)


def in_process(*words, check=0, cwd="."):
    """As `ovpnlab`, without the time that a new Python takes. For what measures nothing."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        with (
            chdir(cwd),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as end,
        ):
            main([str(word) for word in words])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    out.seek(0), err.seek(0)
    done = subprocess.CompletedProcess(words, end.value.code or 0, out.read(), err.read())
    assert check is False or done.returncode == check, done.stderr
    return done


def document_in_process(*words, out, **options):
    return json.loads(in_process(*words, "--out", out, "--json", **options).stdout)


def contains(new, old):
    """Whether all that a stored document held is still there, in today's format."""
    if isinstance(old, dict):
        old = old | {"format": 2} if old.get("format") == 1 else old
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == pytest.approx(old) if isinstance(old, float) else new == old


def load(path):
    return json.loads(Path(path).read_text())


@contextmanager
def running(*words, before=(), program=COMMAND):
    command = [*before, *program, *map(str, words)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def ended(run, seconds=90):
    """Its exit code and its standard error."""
    said = run.communicate(timeout=seconds)[1]
    assert "Traceback" not in said, said
    return run.returncode, said


def wait_for(found, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def proc(pid, name):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace").replace("\0", " ")
    return ""


def descendants(pid, *words):
    """Those whose command lines hold all the words."""
    parents = {
        int(path.name): int(fields[1])
        for path in Path("/proc").glob("[0-9]*")
        if (fields := proc(path.name, "stat").rpartition(") ")[2].split())
    }
    found = [pid]
    for parent in found:
        found += [child for child, of in parents.items() if of == parent]
    return [each for each in found[1:] if all(word in proc(each, "cmdline") for word in words)]


def in_a_window(run):
    """Waits until a run's counters are being read."""
    wait_for(lambda: descendants(run.pid, "supervisor watch") or run.poll() is not None)


def alive(pids):
    return [pid for pid in pids if proc(pid, "stat").rpartition(") ")[2][:1] not in ("", "Z")]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_path(folder):
    return {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}


def all_text(folder):
    return "".join(p.read_text(errors="replace") for p in Path(folder).rglob("*") if p.is_file())


def variants(text):
    """A file as people really save it."""
    spaced = "\n\n".join(f"  {line}\t " for line in text.splitlines())
    yield from (
        text.replace("\n", "\r\n").encode(),
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.encode("utf-16") + b"\n",
    )
    yield from (text.rstrip().encode(), spaced.encode(), f"# caf\xe9\n{text}".encode("cp1252"))


def programs_of(suite, paths, folder):
    """Another Debian's programs, each behind a script that runs it on its own libraries."""
    names = [path.rpartition("/")[2] for path in paths]

    def make(place):
        debian.unpack(place / "root", host_arch(), names, suite=suite)

    root = cached("sysroots", f"{suite}-{'-'.join(names)}", make) / "root"
    libraries = [root / top / PLATFORMS[host_arch()].triplet for top in ("lib", "usr/lib")]
    loader = next(path for folder in libraries for path in sorted(folder.glob("ld-*")))
    for name, path in zip(names, paths, strict=True):
        script(
            folder / name,
            f'exec {loader} --library-path {":".join(map(str, libraries))} {root}{path} "$@"',
        )
    return with_path(folder)
