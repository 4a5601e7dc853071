"""Builds from a checkout, and the files that carry their results elsewhere."""

import json
import os
import re
import subprocess

import pytest

from bench.checkout import checkout, commit, git, insert, plant_steps
from bench.rig import ROOT
from lab.setup.cache import cache_root
from lab.setup.sources import Source, source_of
from scenarios.builds import WantedBuild
from scenarios.errors import InvalidInput
from scenarios.parse import parse_scenario
from tests.rig import BRIEFLY, FOR_SHARES, document, in_process, load, ovpnlab

COST = "compare", "--metric", "cost", "--budget", 1
LOCKSTEP = "--traffic", "lockstep", "--duration", 0.1, "--repeats", 1


@pytest.fixture(scope="module")
def repository(sampler, needs):
    needs("git")
    with checkout() as folder:
        git(folder, "tag", "release")
        yield folder


@pytest.fixture
def source(repository):
    yield repository
    git(repository, "reset", "--quiet", "--hard", "release")


def state_of(folder):
    files = (path for path in folder.rglob("*") if "results" not in path.relative_to(folder).parts)
    return {path: path.stat().st_mtime_ns for path in files if path.is_file()}


@pytest.fixture(scope="module")
def compared(repository):
    """The one command of docs/patch.md, run twice in a checkout with an edit."""
    plant_steps(repository, 30_000)
    insert(repository, "forward.c", "encrypt_sign", "getppid();")
    before = state_of(repository)
    runs = [ovpnlab(*COST, "--vary", "openvpn=.@HEAD,.", "--json", cwd=repository) for _ in "12"]
    unchanged, status = state_of(repository) == before, git(repository, "status", "--short")
    git(repository, "checkout", ".")
    return runs, min((repository / "results").iterdir()), unchanged, status


def test_one_command_finds_an_edit_in_both_modes_and_leaves_the_checkout(compared, repository):
    runs, folder, unchanged, status = compared
    assert unchanged and status == "M src/openvpn/forward.c"
    assert "Building" not in runs[1].stderr
    arms = json.loads(runs[0].stdout)["arms"]
    results = [load(folder / arm["result"] / "result.json") for arm in arms]
    assert [each["scenario"]["mode"] for each in results] == ["p2p", "p2p", "server", "server"]
    assert [arm["cost_verdict"] for arm in arms] == ["baseline", "slower"] * 2
    sources = [each["ends"]["server"]["source"] for each in results[:2]]
    assert [each["edited"] for each in sources] == [False, True]
    assert {each["commit"] for each in sources} == {git(repository, "rev-parse", "release")}
    assert len({(each["compiler"], each["flags"]) for each in sources}) == 1
    first = arms[1]["functions"][0]
    assert (first["name"], first["source_file"]) == ("encrypt_sign", "forward.c")
    lines = (repository / "src/openvpn/forward.c").read_text().split("\n")
    start = next(n for n, line in enumerate(lines, 1) if line.startswith("encrypt_sign("))
    assert first["lines"][0]["line"] == start + 3  # the planted loop


def test_the_text_for_a_mailing_list_is_narrow_ascii_with_a_command_that_runs(compared):
    text = (compared[1] / "report.txt").read_bytes().decode("ascii")
    assert max(map(len, text.split("\n"))) <= 72
    flowing = " ".join(text.split())
    for words in ("more CPU time per packet", "getppid", "forward.c", "gcc", "Linux"):
        assert words in flowing
    assert os.uname().nodename not in text.split()
    command = text.partition("To repeat it:\n")[2].partition("\n\n")[0]
    echo = subprocess.run(
        ["bash", "-c", f"ovpnlab() {{ echo $@; }}\n{command}"],
        capture_output=True,
        text=True,
        timeout=10,
    )
    assert echo.stdout.startswith("compare --vary openvpn=.@HEAD,. ")


def test_a_broken_edit_shows_the_compilers_error_and_is_skipped_by_bisect(source, tmp_path):
    insert(source, "forward.c", "encrypt_sign", "not_declared++;")
    words = *COST, "--vary", "openvpn=.@HEAD,.", "--out", tmp_path / "out"
    assert re.search(r"forward.c:\d+.*not_declared", ovpnlab(*words, cwd=source, check=2).stderr)
    ovpnlab(*words, "--bisect", cwd=source, check=125)
    assert not (tmp_path / "out").exists()


def test_root_never_compiles_and_only_the_edited_file_is_compiled(source, tmp_path):
    insert(source, "ping.c", "check_ping_send_dowork", f"(void){os.getpid()};")
    ovpnlab("run", *LOCKSTEP, "--trace", "off", "--openvpn", source, "--out", tmp_path / "first")
    began = (tmp_path / "first/result.json").stat().st_mtime
    insert(source, "ping.c", "check_ping_send_dowork", f"(void){os.getpid() + 1};")
    ovpnlab("run", *LOCKSTEP, "--trace", "off", "--openvpn", source, "--out", tmp_path / "second")
    made = [
        p for p in (cache_root() / "trees").glob("*/src/openvpn/*.o") if p.stat().st_mtime > began
    ]
    assert [path.name for path in made] == ["ping.o"] and made[0].stat().st_uid != 0


THREAD = """#include <pthread.h>
static __attribute__((noinline)) void *helper_thread(void *unused)
{
    for (volatile unsigned n = 0;; n++) { if (n % 300000 == 0) { usleep(1000); } }
    return unused;
}
"""


def test_a_build_with_its_own_directive_and_a_thread_is_sampled_whole(source, tmp_path):
    start = "pthread_t t; pthread_create(&t, 0, helper_thread, 0); return;"
    start = f'if (streq(p[0], "helpers")) {{ {start} }}'
    insert(source, "options.c", "add_option", start, THREAD)
    flags = "--server-openvpn", source, "--server-build-option", "helpers 1"
    result = document("run", *FOR_SHARES, *flags, out=tmp_path / "out")
    profile = result["ends"]["server"]["profile"]
    assert "helper_thread" in {function["name"] for function in profile["functions"]}
    assert profile["whole_stack_share"] > 0.97


@pytest.mark.whole_machine
def test_cores_per_end_needs_that_many_cores_for_each_end(lab, tmp_path):
    cores = len(os.sched_getaffinity(0))
    result = document("run", *BRIEFLY, "--cores-per-end", 2, out=tmp_path / "out", check=False)
    allowed = [end["tunnel_cores"] for end in result["ends"].values() if end]
    assert all(len(each) == min(cores, 2) for each in allowed) and result["status"] == "ok"


@pytest.mark.parametrize(
    "option", ["up /bin/sh", "plugin x.so", "config /etc/passwd", "a\nup b", "<ca>"]
)
def test_a_build_option_cannot_do_what_no_other_option_may(option):
    with pytest.raises(InvalidInput):
        parse_scenario({"build_option": [option]})


@pytest.mark.guests  # Each takes a whole build.
@pytest.mark.parametrize("library", ["mbedtls", "wolfssl"])
def test_a_source_is_built_against_another_library(sampler, tmp_path, library):
    flags = "--openvpn", "debian:trixie", "--crypto-library", library
    for end in document("run", *FOR_SHARES, *flags, out=tmp_path)["ends"].values():
        assert library in end["crypto_library"].lower().replace(" ", "")
        assert 0.05 < end["profile"]["crypto_share"] < 0.9


@pytest.mark.guests
def test_a_source_is_cross_built_for_a_guest_and_counted_in_lockstep(lab, tmp_path):
    flags = (
        "--runner",
        "qemu",
        "--arch",
        "aarch64",
        "--clock",
        "instructions",
        "--traffic",
        "lockstep",
    )
    words = "run", *flags, "--duration", 0.3, "--repeats", 2, "--openvpn", "debian:trixie"
    result = document(*words, out=tmp_path)
    assert "clang" in result["ends"]["server"]["source"]["compiler"]
    counts = result["instructions_per_byte"]["trials"]
    assert max(counts) < 1.005 * min(counts)


def test_a_history_names_the_commits_between_two_nights(source, tmp_path):
    study, commits = tmp_path / "study.toml", [git(source, "rev-parse", "HEAD")]
    study.write_text('[base]\ntraffic = "lockstep"\nduration = 0.1\nrepeats = 4\ntrace = "off"\n')
    for night in range(6):
        if night == 4:
            plant_steps(source, 30_000)
            commits.append(commit(source, "A slow change"))
        words = "nightly", study, "--openvpn", f"{source}@HEAD", "--out", tmp_path / "nights"
        ovpnlab(*words, check=False)
    done = in_process("history", tmp_path / "nights", "--out", tmp_path / "history", check=4)
    assert f"{commits[0][:12]}..{commits[1][:12]}" in "".join(done.stdout.split())


def test_logins_are_measured_by_key_exchange(lab, tmp_path):
    flags = "--logins-per-second", 5, "--openvpn-option", "tls-groups secp384r1", "--trace", "off"
    result = document("run", *BRIEFLY, *flags, out=tmp_path)
    assert "384" in result["observed"]["key_exchange"] and result["logins"]["completed"]


@pytest.mark.parametrize("text", [".@no-such-ref", ".@--output=x", "."])
def test_a_wrong_source_is_bad_input(tmp_path, text, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match=r"no commit|not OpenVPN's source"):
        source_of(WantedBuild.parse(text)).snapshot()
    assert not list(tmp_path.iterdir())


def test_a_folder_with_an_at_sign_is_no_revision(tmp_path):
    (folder := tmp_path / "me@work").mkdir()
    assert source_of(WantedBuild.parse(str(folder))) == Source(folder)
    assert source_of(WantedBuild.parse(f"{folder}@HEAD@{{1}}")) == Source(folder, "HEAD@{1}")


@pytest.fixture(scope="module")
def exported(sampler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    return folder, document("run", *FOR_SHARES, out=folder)["ends"]["server"]["profile"]


def test_pprof_reads_the_same_samples(exported, needs):
    folder, profile = exported
    command = [needs("go"), "tool", "pprof", "-top", "-sample_index=samples", "-nodefraction=0"]
    said = subprocess.run(
        [*command, folder / "server.pprof"], capture_output=True, text=True, timeout=300
    ).stdout
    assert f"of {profile['samples']} total" in said
    hottest = profile["functions"][0]
    count = round(hottest["self_share"] * profile["samples"])
    assert re.search(rf"(?m)^ *{count} .*{re.escape(hottest['name'])}", said)


def test_speedscope_opens_the_profile(exported, needs):
    from playwright.sync_api import sync_playwright

    if not (viewer := ROOT / ".venv/tools/speedscope/dist/release/index.html").exists():
        pytest.skip("needs speedscope, which .ci/tools.sh fetches with npm")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=needs("chromium")).new_page()
        page.goto(viewer.as_uri())
        page.set_input_files("input[type=file]", exported[0] / "server.speedscope.json")
        page.get_by_text("Sandwich").click()
        assert page.get_by_text(exported[1]["functions"][0]["name"]).first.inner_text()
