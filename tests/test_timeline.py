"""Functions, steps of time, and changes within a run."""

import json
import random
import struct
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats.result_folder import load_summary
from analysis.statistics.shifts import find_shifts
from bench import planted
from bench.synthetic import STORED
from tests.rig import in_process, load, ovpnlab
from tracing import stacks
from tracing.attribution import Attribution, SampledEnd
from tracing.capture.reader import TASK_OTHER, DamagedCapture
from tracing.classification.classify import category_of, label_of
from tracing.functions import list_functions, named_share
from tracing.machine_code.architecture import ARCHITECTURES
from tracing.naming.kernel_symbols import KernelSymbols

RECORDED = stacks.from_folded((STORED / "client.folded").read_text())
MIX = Counter()
for (_, recorded_frames), recorded_count in RECORDED.items():
    MIX[category_of(label_of(recorded_frames))] += recorded_count


def stack(*frames):
    return 0, ("openvpn", "_start [mine]", *frames)


def test_a_function_is_charged_for_its_callees_once_and_for_no_interrupt():
    found = stacks.Stacks(
        {
            stack("~f [mine]"): 10,
            stack("~f [mine]", "g [libcrypto.so.3]", "~f [mine]"): 20,
            stack("~f [mine]", "g [libcrypto.so.3]"): 40,
            stack("~f [mine]", "asm_common_interrupt [kernel]", "h [kernel]"): 30,
        }
    )
    listed = {each.name: each for each in list_functions(found, cost_per_packet=1000)}
    assert next(iter(listed)) == "g"
    own = listed["f"]
    assert (own.inferred, own.frame, own.self_share, own.total_share) == (
        True,
        "~f [mine]",
        0.3,
        0.7,
    )
    assert (own.self_per_packet, own.total_per_packet) == (300, 700)
    assert listed["h"].total_share == 0.3 and listed["_start"].total_share == 0.7


def test_the_named_share_counts_the_programs_and_the_crypto_librarys_frames():
    frames = "0x10 [mine]", "~f [mine]", "unknown [libcrypto.so.3]", "0x1 [libc.so.6]", "h [kernel]"
    assert named_share(stacks.Stacks({stack(*frames): 3, stack(): 8})) == (2 * 3 + 8) / (4 * 3 + 8)
    assert named_share(stacks.Stacks({(0, ("idle (kernel)", "h [kernel]")): 1})) is None


def drawn(draw, steps, samples, mix=MIX):
    return [Counter(draw.choices(list(mix), list(mix.values()), k=samples)) for _ in range(steps)]


@pytest.mark.parametrize(
    ("steps", "samples", "rounds"), [(12, 100, 150), (240, 100, 6), (40, 5, 40)]
)
def test_a_steady_budget_has_no_change(steps, samples, rounds):
    draw = random.Random(steps)
    assert not any(find_shifts(drawn(draw, steps, samples)) for _ in range(rounds))


def test_a_change_is_found_at_its_step_and_in_its_category():
    draw = random.Random(3)
    polling = MIX + Counter({"control-channel": MIX.total() // 11})
    for _ in range(15):
        steps = drawn(draw, 20, 100) + drawn(draw, 15, 100, polling) + drawn(draw, 15, 100)
        begins, ends = find_shifts(steps)
        assert begins.category == ends.category == "control-channel"
        assert abs(begins.step - 20) <= 1 and abs(ends.step - 35) <= 1
        assert begins.after == ends.before == pytest.approx(1 / 12, abs=0.025)


@given(
    st.lists(st.dictionaries(st.sampled_from(list(RECORDED)[:9]), st.integers(1, 99)), max_size=5)
)
def test_steps_survive_a_round_trip(given_steps):
    steps = [stacks.Stacks(step) for step in given_steps]
    total = sum(steps, stacks.Stacks())
    text = "\ufeff" + stacks.to_steps(total, steps).replace("\n", " \r\n\n")
    assert stacks.from_steps(text, stacks.from_folded(stacks.to_folded(total))) == steps


@pytest.mark.parametrize("text", ["1:2\n", "1:3 2:1\n", "0:3\n", "1:x\n", ""])
def test_steps_that_are_not_of_their_stacks_are_refused(text):
    with pytest.raises(ValueError, match="step"):
        stacks.from_steps(text, stacks.Stacks({stack(): 3}))


def record(kind, *words):
    return struct.pack(f"<II{len(words)}Q", kind, 8 * len(words), *words)


def attributed(*records):
    kernel = KernelSymbols(b"1000 t ovpn_one\n2000 t ovpn_two\n")
    end = SampledEnd("x", (), kernel_work="ovpn_.*")
    attribution = Attribution([end], ARCHITECTURES["x86_64"], kernel, lambda *_: None)
    attribution.set_steps(2)
    totals = b'{"period_ns":1,"window_ns":1,"sampler_cpu_ns":0,"sampler_peak_bytes":0,"lost":{}}'
    for byte in b"".join(records) + struct.pack("<II", 3, len(totals)) + totals:
        list(attribution.feed(bytes([byte])))
    steps = attribution.finish()["x"].steps
    return [{frames[-1]: count for (_, frames), count in step.items()} for step in steps]


def sample_at(address):
    """An empty piece for its callers, and the sample at place 1."""
    return record(2, 0, 3, TASK_OTHER, address, 0)


def test_ticks_name_samples_of_earlier_parts_until_those_are_forgotten():
    first, second = 1, 1 << 32 | 1
    parts = sample_at(0x1001), record(4, first, first), record(4, second), record(5)
    assert attributed(*parts, sample_at(0x2001), record(4, second)) == [
        {"ovpn_one [kernel]": 2},
        {"ovpn_one [kernel]": 1, "ovpn_two [kernel]": 1},
    ]
    for wrong in ((*parts, record(4, first)), (sample_at(0x1001), record(4, 2 << 32 | 1))):
        with pytest.raises(DamagedCapture):
            attributed(*wrong)


@pytest.fixture(scope="module")
def slowed_midway(sampler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("midway")
    program = planted.openvpn_with(folder, 20_000, after_seconds=1.6)
    flags = "--duration", 3, "--repeats", 1, "--openvpn", program, "--out", folder / "out"
    return folder / "out", " ".join(ovpnlab("run", *flags).stdout.split())


def test_a_cost_that_sets_in_midway_is_told_with_its_time_category_and_function(slowed_midway):
    folder, said = slowed_midway
    result = load(folder / "result.json")
    (trial,) = result["trials"]
    assert [step["mbps"] for step in trial["timeline"]] == trial["slice"]["series_mbps"]
    change = max(trial["changes"], key=lambda each: each["after"] - each["before"])
    assert change["category"] == "crypto" and change["at_seconds"] == pytest.approx(1.5, abs=0.5)
    assert f"rom second {change['at_seconds']:.1f}, crypto rose" in said
    profile = result["ends"]["client"]["profile"]
    totals = {each["name"]: each["total_share"] for each in profile["functions"]}
    assert totals[planted.FUNCTION] > 0.15
    assert sum(step["samples"]["client"] for step in trial["timeline"]) == profile["samples"]


def test_the_steps_are_stored_and_a_damaged_file_of_them_is_named(slowed_midway, tmp_path):
    folder, _ = slowed_midway
    summary = load_summary(folder)
    spinning = [
        any("planted_cost" in "".join(f) for _, f in step) for step in summary.steps["client"]
    ]
    assert all(spinning[-3:])
    assert sum(summary.steps["client"], Counter()) == summary.stacks["client"]
    (folder / "client.steps").write_text("1:1\n")
    assert "client.steps is damaged" in in_process("report", folder, "--out", tmp_path).stdout


def test_a_capture_is_attributed_as_it_comes(sampler, tmp_path):
    """At this rate, the sampler sends several parts and forgets its pieces within seconds."""
    hurried = (
        "from lab.measuring import sampling; sampling.SAMPLE_HZ = sampling.FAST_SAMPLE_HZ = 9973\n"
        "from lab.machines import channel; channel._MAX_OUTPUT_BYTES = 5 << 20\n"
        "sampling._MOST_WAITING_BYTES = 1 << 20\n"
        "from lab.cli.main import main; main()"
    )
    command = [sys.executable, "-c", hurried, "run", "--duration=6", "--repeats=1", "--json"]
    done = subprocess.run(
        [*command, "--out", tmp_path], capture_output=True, timeout=120, check=True
    )
    profile = json.loads(done.stdout)["ends"]["client"]["profile"]
    assert profile["window_seconds"] > 5.9 and profile["whole_stack_share"] > 0.97
