"""What a developer asks of `compare`: busy tunnels, builds, functions and gates."""

import hashlib
import json
import random
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from analysis.formats.result import Result
from analysis.formats.result_folder import Summary
from analysis.formats.timeline import TimeStep
from analysis.judgements.comparison.efficiency import efficiencies
from analysis.judgements.comparison.function_changes import function_changes
from bench import planted
from bench.rig import PROGRAM
from bench.synthetic import STORED, result_like, save
from lab.controller import local
from tests.rig import document, document_in_process, in_process, load, ovpnlab, script
from tracing import matching, stacks
from tracing.machine_code.elf import build_id

RECORDED = stacks.from_folded((STORED / "client.folded").read_text())
SPIN = 0, ("openvpn", "0x1 [after]", "spin [x.so]", "clock_gettime [libc.so.6]", "0x9 [vdso]")


def test_frames_match_whatever_the_files_are_called_and_wherever_the_code_lies():
    def arm(program, *frames):
        whole = "openvpn", f"_start [{program}]", *frames, "0x5 [libssl.so.3]"
        return stacks.Stacks({(0, whole): 1})

    before = arm("a", "~step [a]", "0x10 [a]", "0x20 [a]", "EVP_X [libcrypto.so.1.1]")
    after = arm("b", "step.isra.0 [b]", "step.cold [b]", "0x99 [b]", "EVP_X [libcrypto.so.3]")
    first, second = matching.aligned([before, after], same_files={"libssl.so.3"})
    assert first == second
    assert next(iter(first))[1][2:] == (
        "~step [openvpn]",
        "unnamed [openvpn]",
        "EVP_X [libcrypto.so.1.1]",
        "0x5 [libssl.so.3]",
    )
    kernels = arm("a", "read [libc.so.6]"), arm("a", "read [kernel]")
    assert len({*map(tuple, matching.aligned(kernels))}) == 2


def test_libc_owns_its_time_and_that_of_the_code_which_all_system_calls_share():
    def owner(*frames):
        return matching.call_path(("openvpn", "main [openvpn]", *frames))[-1]

    assert matching.call_path(SPIN[1])[-2:] == ("spin [x.so]", "clock_gettime [libc.so.6]")
    entry = "entry_SYSCALL_64_after_hwframe [kernel]", "do_syscall_64 [kernel]"
    assert owner("getppid [libc.so.6]", *entry) == "getppid [libc.so.6]"
    assert owner("0x10 [openvpn]") == "main [openvpn]"
    assert owner("0x10 [libc.so.6]") == "unnamed code of libc [libc.so.6]"
    assert owner("asm_common_interrupt [kernel]", "unknown [kernel]") == (
        "asm_common_interrupt [kernel]"
    )


def drawn_arm(draw, starts, spinning=0, extra=SPIN):
    """The recorded stacks, drawn anew for each start at a pace of its own. 200 samples are 10,000
    packets of 40,000 ns."""
    result = Result.model_validate_json(json.dumps(result_like([500] * starts)))
    profile, steps = result.profiles["client"], []
    profile.samples, profile.packets, profile.per_packet = 200, 10_000, {"crypto": 40_000}
    for trial in result.trials:
        count = round(200 * draw.lognormvariate(0, 0.05))
        steps.append(Counter(draw.choices(list(RECORDED), list(RECORDED.values()), k=count)))
        steps[-1][extra] += sum(draw.random() < spinning / 200 for _ in range(200))
        trial.slice.ends["client"].tun_packets = 10_000
        trial.timeline = [TimeStep(at_seconds=0, seconds=1, mbps=1, samples={}, shares={})]
    return Summary(result, {}, {"client": steps})


@pytest.mark.parametrize(("starts", "paired"), [(3, True), (12, True), (5, False)])
def test_a_build_against_itself_lists_no_function_as_changed(starts, paired):
    draw, wrong = random.Random(starts), 0
    for _ in range(25):
        arms = drawn_arm(draw, starts), drawn_arm(draw, starts)
        found, tested = function_changes(*arms, paired, 0.03)
        assert tested > 10
        wrong += any(each.is_clear for each in found)
    assert wrong <= 2


def test_a_planted_function_comes_first_with_its_size():
    draw = random.Random(1)
    found, _ = function_changes(drawn_arm(draw, 20), drawn_arm(draw, 20, spinning=10), True, 0.03)
    assert [(each.name, each.role) for each in found if each.is_clear] == [("spin", "client")]
    assert found[0].before == 0 and found[0].low < 2000 < found[0].high < 2 * found[0].low


@pytest.mark.parametrize("leaf", ["memcpy [libc.so.6]", "0x77 [libc.so.6]"])
def test_a_function_that_became_a_tail_call_has_not_changed(leaf):
    draw, callers = random.Random(2), ("openvpn", "0x1 [a]", "step [a]")
    calling, jumping = (0, (*callers, "copy [a]", leaf)), (0, (*callers, leaf))
    arms = drawn_arm(draw, 20, 20, calling), drawn_arm(draw, 20, 20, jumping)
    assert [each.name for each in function_changes(*arms, True, 0.03)[0] if each.is_clear] == []
    arms = arms[0], drawn_arm(draw, 20)
    found = [each for each in function_changes(*arms, True, 0.03)[0] if each.is_clear]
    assert [(each.name, each.after) for each in found] == [("copy", 0)]  # `step` only wraps it


@pytest.mark.parametrize("seed", range(6))
def test_a_function_that_became_dear_is_named_and_not_its_caller(seed):
    draw, caller = random.Random(seed), ("openvpn", "main [openvpn]", "outer [openvpn]")
    inner, callee = (*caller, "inner [openvpn]"), (*caller, "inner [openvpn]", "leaf [x.so]")

    def arm(in_inner):
        drawn = drawn_arm(draw, 10, 0)
        for step in drawn.steps["client"]:
            step.update({(0, callee): 20, (0, inner): in_inner, (0, caller): bool(in_inner) * 4})
        return drawn

    found, _ = function_changes(arm(0), arm(200), True, 0.03)
    assert found[0].name == "inner"


def test_a_small_new_call_is_found_under_a_noisy_caller():
    draw, (_, common) = random.Random(3), RECORDED.most_common(1)[0][0]
    caller = tuple(frame for frame in common if not frame.endswith(("[kernel]", "[libc.so.6]")))
    call = 0, (*caller, "getppid [libc.so.6]", "do_syscall_64 [kernel]")
    found, _ = function_changes(drawn_arm(draw, 10), drawn_arm(draw, 10, 6, call), True, 0.03)
    assert [each.name for each in found if each.is_clear] == ["getppid"]


def test_cpu_time_is_counted_in_one_way_for_all_arms():
    one, other = Result.model_validate_json(json.dumps(result_like([600, 600]))).trials
    for end in (*one.slice.ends.values(), *other.slice.ends.values()):
        end.seconds, end.openvpn_cpu_seconds, end.tunnel_cpu_seconds = 2, 1, 1.5
    assert efficiencies([one, other]) == [600, 600]
    other.observed.data_path = "dco"
    assert efficiencies([one, other]) == [400, 400]
    other.slice.ends["server"].tunnel_cpu_seconds = None
    assert efficiencies([one, other]) is None


@pytest.mark.parametrize(
    ("speeds", "flags", "code"),
    [
        ([100, 101, 102], [], 0),
        ([100, 101, 102], ["--fail-if-slower"], 4),
        ([100, 101, 102], ["--fail-if-slower", "--metric", "CPU"], 4),
        ([100, 101, 102], ["--bisect"], 1),
        ([900, 901, 902], ["--bisect"], 0),
        ([500, 501, 502], ["--bisect", "--margin", 30], 0),
        ([500, 501, 502], ["--bisect"], 125),
        ([400, 401, 402], ["--bisect", "--margin", 30], 0),
        ([490, 491, 492], ["--bisect", "--margin", 12], 0),
        ([490, 491, 492], ["--bisect", "--margin", 5], 125),
        ([400, 401, 402], ["--bisect", "--margin", 15], 1),
        ([400, 401, 402], ["--fail-if-slower", "--margin", 30], 4),
        ([500, 501, 502], ["--fail-if-slower"], 0),
        ([100], ["--fail-if-slower"], 1),
        ([100], ["--bisect"], 125),
        ([100], ["--bisect", "--metric", "speed"], 128),
        ([100], ["--bisect", "--no-such-flag"], 128),
        ([100], ["--metric", "speed"], 2),
    ],
)
def test_a_gate_exits_with_its_code(tmp_path, speeds, flags, code):
    first = save(tmp_path / "a", result_like([500, 501, 502]))
    second = save(tmp_path / "b", result_like(speeds, night=1))
    in_process("compare", first, second, *flags, "--out", tmp_path / "out", check=code)


@pytest.mark.parametrize("speeds", [[100, 101, 102], [900, 901, 902]])
def test_a_result_that_failed_neither_passes_nor_fails_a_gate(tmp_path, speeds):
    failed = result_like(speeds, night=1) | {"status": "failed", "error": "It died."}
    folders = save(tmp_path / "a", result_like([500, 501, 502])), save(tmp_path / "b", failed)
    in_process("compare", *folders, "--bisect", "--out", tmp_path / "out", check=125)


def test_a_checkout_called_openvpn_is_not_taken_for_the_installed_program(tmp_path):
    (tmp_path / "openvpn/src/openvpn").mkdir(parents=True)
    (tmp_path / "openvpn/src/openvpn/openvpn.c").touch()
    done = in_process("compare", "--vary", "openvpn=openvpn@HEAD,openvpn", cwd=tmp_path, check=2)
    assert "./openvpn" in done.stderr


def test_the_gate_follows_the_metric(tmp_path):
    wasteful = result_like([500, 501, 502], night=1)
    for end in wasteful["trials"][0]["slice"]["ends"].values():
        end["openvpn_cpu_seconds"] *= 2
    folders = save(tmp_path / "a", result_like([500, 501, 502])), save(tmp_path / "b", wasteful)
    words = "compare", *folders, "--fail-if-slower"
    arm = document_in_process(*words, out=tmp_path / "c")["arms"][1]
    assert arm["cpu_verdict"] == "slower" and arm["cpu_ratio"]["estimate"] == pytest.approx(0.5)
    in_process(*words, "--metric", "cpu", "--out", tmp_path / "d", check=4)


def test_history_names_a_changed_build_of_the_same_version(tmp_path):
    for night in range(9):
        speed = 300 if night > 5 else 500
        result = result_like([speed, speed + 1, speed + night], night)
        for end in result["ends"].values():
            end["build"] = {
                "path": "/x",
                "sha256": ("b" if night > 5 else "a") * 64,
                "build_id": None,
            }
        save(tmp_path / "nights" / str(night), result)
    found = document_in_process("history", tmp_path / "nights", out=tmp_path / "out", check=4)
    assert found["changes"][0]["changed"] == [f"OpenVPN's build {'a' * 12} to {'b' * 12}"]


def test_a_busy_tunnel_polls_at_both_ends_also_after_waiting_for_its_turn(sampler, tmp_path):
    arms = (
        "--arm",
        "state=fresh",
        "--arm",
        "state=busy",
        "--arm",
        "state=busy mode=server proto=tcp",
    )
    found = document("compare", *arms, "--budget", 1, "--duration", 0.5, out=tmp_path)
    for place, arm in enumerate(found["arms"]):
        for end in load(tmp_path / arm["result"] / "result.json")["ends"].values():
            assert (end["profile"]["shares"]["control-channel"] > 0.015) == bool(place)
            polls = [each for each in end["profile"]["functions"] if each["name"] == "BIO_read"]
            assert any(each["total_share"] > 0.01 for each in polls) == bool(place)


def test_the_build_behind_a_wrapper_is_recorded_and_a_twin_is_warned_of(lab, tmp_path):
    real = Path(local.which("openvpn"))
    copy = shutil.copy(real, tmp_path / "copy")
    with Path(shutil.copy(real, tmp_path / "longer")).open("ab") as longer:
        longer.write(b"\0")
    wrapper = script(tmp_path / "wrapper", f'{copy} "$@"')
    flags = "--vary", f"openvpn=openvpn,{wrapper},{longer.name}", "--budget", 1, "--trace", "off"
    found = document("compare", *flags, "--keying=static", "--cipher=none", out=tmp_path / "out")
    end = load(tmp_path / "out/arms/2/result.json")["ends"]["server"]
    digest = hashlib.sha256(real.read_bytes()).hexdigest()
    assert end["build"] == {
        "path": str(copy),
        "sha256": digest,
        "build_id": build_id(real.read_bytes()),
    }
    library = Path(end["crypto_build"]["path"]).read_bytes()
    assert end["crypto_build"]["sha256"] == hashlib.sha256(library).hexdigest()
    (twins,) = [warning for warning in found["warnings"] if "same OpenVPN binary" in warning]
    assert "wrapper ran" in twins and "longer" not in twins


def test_a_broken_build_is_skipped_but_a_broken_baseline_ends_the_search(lab, tmp_path):
    broken = script(tmp_path / "broken", "exit 1")
    for arms, code in (
        (f"openvpn,{broken}", 125),
        (f"{broken},openvpn", 128),
        ("openvpn,/no", 128),
    ):
        ovpnlab("compare", "--bisect", "--vary", f"openvpn={arms}", cwd=tmp_path, check=code)


def test_git_bisect_finds_the_commit_that_planted_a_cost(lab, needs, tmp_path):
    def git(*words):
        who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        command = [needs("git"), *who, *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    git("init")
    for number, cost_ns in enumerate((0, 0, 40_000, 40_000)):
        (tmp_path / "cost").write_text(str(cost_ns))
        git("add", "cost")
        git("commit", "--allow-empty", "-m", f"Commit {number}")
    library = tmp_path / "planted.so"
    build = shlex.join(planted.compile_command("COST", 0, library)).replace("=COST", "=$(cat cost)")
    vary = f"openvpn=openvpn,{planted.wrapper(tmp_path, library)}"
    compare = f"{PROGRAM} compare --bisect --budget 60 --margin 40 --trace off --vary {vary}"
    git("bisect", "start", "HEAD", "HEAD~3")
    git("bisect", "run", "sh", "-c", f"{build} || exit 125; {compare}")
    assert git("log", "-1", "--format=%s", "refs/bisect/bad") == "Commit 2\n"
