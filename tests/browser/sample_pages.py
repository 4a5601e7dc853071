"""A page of every kind, from stored results.

Those were stored without times. To get a timeline, their samples are dealt out to steps here, and
the product's own code summarises them.
"""

import random
import shutil

from analysis.formats import store
from analysis.formats.process_profile import ProcessProfile
from analysis.formats.result import Result
from analysis.formats.stack_files import save_stacks
from analysis.formats.trials import finished_trials, load_trial
from analysis.judgements.result.summarise import summarise
from analysis.judgements.result.timeline import over_time
from analysis.judgements.result.totals import add_counters
from analysis.views.reports.result.result_report import save_summary
from bench.rig import DATA
from bench.synthetic import STORED, result_like, save
from tests.rig import in_process
from tracing.profile import build_profile
from tracing.stacks import Stacks
from tracing.tally import add_up

HOSTILE = """=1+1"'</script><script>window.hacked=1</script><img src=x onerror=alert(1)>"""
INFERRED = "~process_io [openvpn]"
POLLING = ("openvpn", INFERRED, "BIO_read [libcrypto.so.3]", f"{HOSTILE} [libcrypto.so.3]")
DOCUMENTS, FOLDERS = DATA / "format-1-documents", DATA / "format-1-folders"

# By kind: the file to open, and the document beside it.
PAGES = {
    "run": ("run/report.html", "result.json"),
    "older run": ("stored/run/report.html", "result.json"),
    "profile": ("profile/report.html", "profile.json"),
    "compare": ("stored/comparison/report.html", "compare.json"),
    "four arms": ("four/report.html", "compare.json"),
    "matrix": ("matrix/report.html", "report.json"),
    "history": ("history/report.html", "history.json"),
    "advise": ("advise/report.html", "advise.json"),
    "plan": ("plan/report.html", "advise.json"),
    "capacity": ("capacity/report.html", "capacity.json"),
    "many clients": ("crowd/report.html", "result.json"),
    "speed": ("speed/report.html", "speed.json"),
    "negotiate": ("negotiate/report.html", "negotiate.json"),
}


def deal_out(tally, count, polling_from=None):
    """With `polling_from`, TLS polling sets in at that step."""
    chance = random.Random(tally.stacks.total())
    tally.steps = [Stacks() for _ in range(count)]
    for core, frames in tally.stacks.elements():
        named = tuple(INFERRED if frame == "0x50580 [openvpn]" else frame for frame in frames)
        chance.choice(tally.steps)[core, named] += 1
    for step in [] if polling_from is None else tally.steps[polling_from:]:
        step[0, POLLING] += 40
    tally.stacks = sum(tally.steps, Stacks())


def _lengthen(record, times):
    cut = record.trial.slice
    cut.seconds, cut.series_mbps = cut.seconds * times, cut.series_mbps * times
    cut.ends = {role: add_counters([counters] * times) for role, counters in cut.ends.items()}
    record.tallies.update({role: add_up([tally] * times) for role, tally in record.tallies.items()})


def timed_records(times=8):
    """Three trials, each of `times` half seconds. Polling sets in half way through the second."""
    records = [load_trial(path) for path in finished_trials(STORED)]
    for number, record in enumerate(records, 1):
        _lengthen(record, times)
        count = len(record.trial.slice.series_mbps)
        for role, tally in record.tallies.items():
            deal_out(tally, count, count // 2 if (number, role) == (2, "client") else None)
    return records


def save_run(folder, records):
    stored = store.load(STORED / "result.json", Result)
    folder.mkdir(parents=True)
    save_summary(folder, summarise(stored.scenario, stored.started_at, records))


def _save_profile(folder):
    tally = timed_records()[1].tallies["client"]
    seconds = tally.counts.window_ns / 1e9 / len(tally.steps)
    timeline, changes = over_time([None] * len(tally.steps), seconds, {"process": tally})
    stored = store.load(DOCUMENTS / "profile.json", ProcessProfile)
    measured = dict(build_profile(tally, 50_000), timeline=timeline, changes=changes)
    folder.mkdir()
    save_stacks(folder / "profile.folded", tally.stacks, tally.steps)
    store.save(folder / "profile.json", stored.model_copy(update=measured))


def _save_cells(folder, run):
    """One with a timeline, one with no crypto, one with no profile, and one that failed."""
    shutil.copytree(run, folder / "1")
    no_crypto = result_like([90] * 3, client_openvpn="/b", cipher="NONE")
    no_crypto["observed"]["cipher"] = "NONE"
    profile = no_crypto["ends"]["client"]["profile"]
    profile["crypto_share"] = profile["shares"]["crypto"] = 0
    save(folder / "2", no_crypto, with_stacks=True)
    untraced = result_like([1000] * 3, client_openvpn=HOSTILE)
    for end in untraced["ends"].values():
        end.update(profile=None, no_profile="trace is off")
    save(folder / "3", untraced)
    failed = {"status": "failed", "error": f"It ended. Try `ovpnlab doctor`. {HOSTILE}"}
    save(folder / "4", result_like([300] * 3, client_openvpn="/a") | failed)


def _save_nights(folder):
    for night in range(12):
        speeds = [speed * (0.7 if night > 7 else 1) for speed in (398, 400, 402)]
        save(folder / str(night), result_like(speeds, night))


def write_all(root):
    save_run(root / "run", timed_records())
    _save_profile(root / "profile")
    shutil.copytree(FOLDERS, root / "stored", ignore=shutil.ignore_patterns("raw", "history"))
    for name in ("advise", "speed", "negotiate"):
        (root / name).mkdir()
        shutil.copy(DOCUMENTS / f"{name}.json", root / name)
        in_process("report", root / name)
    in_process("report", shutil.copytree(DATA / "format-1-plan", root / "plan"))
    steps = shutil.copytree(DATA / "format-1-capacity", root / "capacity") / "steps"
    shutil.copytree(max(steps.iterdir()), root / "crowd")
    for name in ("run", "profile", "stored/run", "stored/comparison", "capacity", "crowd"):
        in_process("report", root / name)
    _save_cells(root / "cells #1", root / "run")
    in_process("report", root / "cells #1", "--out", root / "matrix")
    arms = "run", "stored/run", "stored/comparison/arms/1", "stored/comparison/arms/2"
    in_process("compare", *arms, "--out", root / "four", cwd=root)
    _save_nights(root / "each night")
    in_process("history", root / "each night", "--out", root / "history", check=4)
