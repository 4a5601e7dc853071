"""Any field of any stored document is damaged, and every command that reads it is run."""

import json
import shutil
import tempfile
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.formats import store
from analysis.formats.collection import Plan
from analysis.formats.underway import UNDERWAY, PlannedArm, Underway
from analysis.wording import number
from bench.rig import DATA
from lab.commands.matrix import claimed
from scenarios.errors import InvalidInput
from tests.rig import in_process, load

FOLDERS, DOCUMENTS = DATA / "format-1-folders", DATA / "format-1-documents"
HEADLINE = number(load(FOLDERS / "run/result.json")["throughput_mbps"]["median"])
GONE = object()
DAMAGES = [GONE, None, {}, [], "", "\0\x1b/..", 0, -1, 1e-300, 1e300, 10**400, True]
DAMAGES += ["0001-01-01T00:00:00+09:00", "9999-12-31T23:59:59-09:00"]


def places(value, path=()):
    """Every field, but only the first item of a list."""
    if path:
        yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:1]:
            yield from places(value[key], (*path, key))


def damaged(document, path, value):
    document = json.loads(json.dumps(document))
    holder = reduce(getitem, path[:-1], document)
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return json.dumps(document)


def lay_out(folder, kind):
    """Returns the document to damage, and the commands that read it. Stacks are cut to a few."""

    def copy(name, *without):
        shutil.copytree(FOLDERS / name, folder / "in", ignore=shutil.ignore_patterns(*without))
        for path in folder.rglob("*.folded"):
            path.write_text("".join(path.read_text().splitlines(True)[:2]))
        return folder / "in"

    if kind == "result":
        run, other = copy("run", "raw"), folder / "other"
        shutil.copytree(run, other)
        return run / "result.json", [
            ("report", run),
            ("report", folder),
            ("history", folder),
            ("compare", other, run),
        ]
    if kind == "compare":
        return copy("comparison", "raw") / "compare.json", [("report", folder / "in")]
    if kind in ("timeline", "functions"):
        both = shutil.copytree(DATA / "format-1-timelines", folder / "in")
        arms = both / "arms/1", both / "arms/2"
        if kind == "functions":
            return both / "compare.json", [("report", both)]
        return arms[1] / "result.json", [("report", arms[1]), ("compare", *arms)]
    if kind in ("capacity", "crowd"):
        steps = shutil.copytree(DATA / "format-1-capacity", folder / "in") / "steps"
        for path in folder.rglob("*.folded"):
            path.write_text("".join(path.read_text().splitlines(True)[:2]))
        place = folder / "in" if kind == "capacity" else min(steps.iterdir())
        return next(place.glob("*.json")), [("report", place)]
    if kind in ("trial", "underway"):
        run = copy("run", "*.log", "*.conf", "iperf3*", "result.json")
        result = load(FOLDERS / "run/result.json")
        arm = PlannedArm(value="", scenario=result["scenario"])
        (run / UNDERWAY).write_text(
            Underway(started_at=result["started_at"], arms=[arm]).model_dump_json()
        )
        return run / ("raw/trial-01/trial.json" if kind == "trial" else UNDERWAY), [("report", run)]
    if kind == "accepted":
        (path,) = (copy("history", "raw") / "accepted").iterdir()
        return path, [("history", folder / "in")]
    if kind == "plan":
        place = shutil.copytree(DATA / "format-1-plan", folder / "in")
        return place / "advise.json", [("report", place)]
    (folder / "in").mkdir()
    shutil.copy(DATA / "format-1/client.folded", folder / "in/profile.folded")
    return Path(shutil.copy(DOCUMENTS / f"{kind}.json", folder / "in")), [("report", folder / "in")]


KINDS = ["result", "compare", "trial", "underway", "accepted", "timeline", "functions"]
KINDS += ["advise", "capacity", "crowd", "matrix", "negotiate", "plan", "profile", "speed"]


def read_damaged(kind, choose):
    """Returns all that the commands said, and their exit codes."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as out:
        file, commands = lay_out(Path(name), kind)
        document = load(file)
        file.write_text(damaged(document, *choose(list(places(document)))))
        done = [
            in_process(*words, "--out", Path(out, str(place)), check=False)
            for place, words in enumerate(commands)
        ]
    for each in done:
        assert each.returncode in ((0, 1, 2, 4) if each.args[0] == "history" else (0, 2, 4)), (
            each.stderr
        )
        assert each.returncode != 2 or name in each.stderr, each.stderr
    if kind == "result" and done[0].returncode == 0:
        assert HEADLINE in done[0].stdout or "Status" in done[0].stdout, done[0].stdout
    return done


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(data=st.data())
def test_damage_gets_a_named_refusal_or_a_reading(kind, data):
    read_damaged(kind, lambda paths: data.draw(st.tuples(*map(st.sampled_from, (paths, DAMAGES)))))


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
def test_every_damage_to_every_field(kind, tmp_path):
    for path in places(load(lay_out(tmp_path, kind)[0])):
        for value in DAMAGES:
            read_damaged(kind, lambda _, damage=(path, value): damage)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("ends", "client", "profile", "cores"), {}),
        (("ends", "client", "profile", "per_packet", "tun-io"), GONE),
        (("ends", "client", "profile", "samples"), 0),
        (("started_at",), "0001-01-01T00:00:00Z"),
    ],
)
def test_these_are_refused_by_name(path, value):
    alone, among_others, history, compared = read_damaged("result", lambda _: (path, value))
    assert [each.returncode for each in (alone, among_others, compared)] == [2, 0, 2]
    assert history.returncode in (0, 1)
    assert all(
        "is damaged" in " ".join(f"{e.stdout} {e.stderr}".split())
        for e in (alone, among_others, history, compared)
    )


@settings(max_examples=40)
@given(st.data())
def test_a_damaged_plan_is_refused_or_is_the_same_matrix(data):
    plan = store.load(FOLDERS / "matrix/plan.json", Plan)
    document = load(FOLDERS / "matrix/plan.json")
    damage = data.draw(st.tuples(*map(st.sampled_from, (list(places(document)), DAMAGES))))
    with tempfile.TemporaryDirectory() as name:
        Path(name, "plan.json").write_text(damaged(document, *damage))
        try:
            with claimed(Path(name), plan):
                kept = load(Path(name, "plan.json"))["cells"]
                assert [c["scenario"] for c in kept] == [c["scenario"] for c in document["cells"]]
        except (store.Damaged, InvalidInput) as error:
            assert name in str(error)
