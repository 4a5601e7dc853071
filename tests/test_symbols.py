"""Names and unwinding rules, from programs that are built and stripped here."""

import functools
import subprocess
from collections import defaultdict

import pytest

from bench.rig import quiet_session
from lab.measuring import cycle_counter
from lab.measuring.cycle_counter import PerfEvent
from lab.measuring.sampling import Capture
from tests.rig import wait_for
from tracing.attribution import SampledEnd
from tracing.classification.late_samples import follows_system_call
from tracing.machine_code.architecture import ARCHITECTURES, of_elf_header
from tracing.machine_code.elf import Elf, build_id
from tracing.naming import debug_files
from tracing.naming.code_traits import read_traits
from tracing.naming.kernel_symbols import KernelSymbols
from tracing.unwinding.binary import Binary

SOURCE = """
int exported(int n) { return n + 1; }
static __attribute__((noinline)) int hidden(volatile int *p) { return p[0] * p[1] + p[2]; }
int caller(int *p) { return hidden(p) + 1; }
"""


def sh(folder, command):
    subprocess.run(command, shell=True, check=True, cwd=folder, timeout=60)


@pytest.fixture(scope="module")
def built(tmp_path_factory, needs):
    folder = tmp_path_factory.mktemp("elf")
    (folder / "x.c").write_text(SOURCE)
    sh(
        folder,
        f"{needs('clang')} -O1 -shared -fPIC -Wl,--build-id x.c -o whole && "
        f"{needs('objcopy')} --only-keep-debug whole debug && objcopy -S whole stripped && "
        f"{needs('xz')} -k debug && "
        "objcopy --add-section .gnu_debugdata=debug.xz stripped embedded",
    )
    whole = Elf((folder / "whole").read_bytes())
    return folder, next(s for s in whole.functions(".symtab", ".strtab") if s.name == "hidden")


def names(built, file, find=lambda _: None):
    folder, hidden = built
    data = (folder / file).read_bytes()
    binary = Binary("x", Elf(data), of_elf_header(data), find)
    return {binary.frame_and_rule(at)[0] for at in range(hidden.start, hidden.start + hidden.size)}


def test_a_stripped_function_is_one_box_with_no_borrowed_name(built):
    assert names(built, "stripped") == {f"{built[1].start:#x} [x]"}


@pytest.mark.parametrize("file", ["whole", "embedded"])
def test_a_symbol_table_names_it(built, file):
    assert names(built, file) == {"hidden [x]"}


def test_a_debug_file_in_the_cache_names_it_if_it_is_whole(built, tmp_path):
    debug = (built[0] / "debug").read_bytes()
    kept = debug_files.in_cache(build_id(debug), tmp_path)
    find = functools.partial(debug_files.find, read_on_target=lambda _: None, cache=tmp_path)
    kept.write_bytes(debug[:-100])
    assert names(built, "stripped", find) != {"hidden [x]"}
    kept.write_bytes(debug)
    assert names(built, "stripped", find) == {"hidden [x]"}


@pytest.fixture(scope="module")
def spinning(sampler, tmp_path_factory, needs):
    folder = tmp_path_factory.mktemp("spinning")
    (folder / "x.c").write_text(
        "__attribute__((noinline)) void spin(volatile char *p) { for (;;) *p += 1; }\n"
        "__attribute__((noinline)) void hold(void) { char untouched[20000]; spin(untouched); }\n"
        "int main(void) { hold(); }"
    )
    sh(folder, f"{needs('clang')} -static -fno-stack-clash-protection x.c -o x")
    return folder / "x"


def sampled(program):
    with quiet_session() as session:
        machine = session.this_machine()
        with machine.spawn([program]) as process:
            wait_for(lambda: machine.text(f"/proc/{process.pid}/comm") == "x")
            with Capture(machine, [SampledEnd("x", (process.pid,))]) as capture:
                capture.start(0.5)
                return capture.finish()["x"]


def test_a_stack_is_whole_across_pages_at_which_the_kernels_copy_ends(spinning):
    tally = sampled(spinning)
    assert list(tally.counts.unwinding) == ["whole"]
    assert all("main [x]" in frames and "spin [x]" in frames for _, frames in tally.stacks)


# A second software clock stands in for the cycle counter, which few virtual machines have.
@pytest.mark.parametrize(
    ("counter", "least", "most"),
    [
        pytest.param(PerfEvent(1, 0, 1_238_000), 0.5, 1, id="works"),
        pytest.param(PerfEvent(1, 0, 20_000_000), 0.001, 0.5, id="falls behind"),
        pytest.param(PerfEvent(1, 9, 1000), 0, 0, id="opens but never counts"),
        pytest.param(PerfEvent(1, 999, 1000), 0, 0, id="is refused"),
    ],
)
def test_a_tick_is_one_sample_whatever_the_counter_does(
    spinning, monkeypatch, counter, least, most
):
    monkeypatch.setattr(cycle_counter, "counter_for", lambda *_: counter)
    tally = sampled(spinning)
    counts = tally.counts
    assert least <= counts.by_counter / counts.busy_ticks <= most
    assert counts.lost == 0 and list(counts.unwinding) == ["whole"]
    seen = tally.stacks.total() + sum(rest.total() for rest in counts.bystanders.values())
    assert seen <= len(counts.bystanders) * (counts.window_ns / counts.period_ns + 2)


@pytest.mark.parametrize(
    ("khz", "cpuinfo", "mhz"),
    [
        ("1800000", "", 1800),
        ("", "model : 85\ncpu MHz\t\t: 2499.998\n", 2499.998),
        ("0", "cpu MHz\t\t: nan", 1500),
        ("", "BogoMIPS\t: 108.00", 1500),
    ],
)
def test_the_counters_period_follows_the_clock_rate(khz, cpuinfo, mhz):
    assert cycle_counter.clock_mhz(khz, cpuinfo) == mhz


@pytest.mark.parametrize(
    ("architecture", "target", "call"),
    [
        ("x86_64", "x86_64", "syscall"),
        ("aarch64", "aarch64", "svc #0"),
        ("armv7", "armv7", ".arm; svc #0"),
        ("armv7", "armv7", ".thumb; svc #0"),
    ],
)
def test_the_instruction_after_a_system_call_is_known(tmp_path, needs, architecture, target, call):
    (tmp_path / "x.s").write_text(f"{call}\n")
    sh(tmp_path, f"{needs('clang')} --target={target}-linux-gnu -c x.s")
    elf = Elf((tmp_path / "x.o").read_bytes())
    code = bytes(4) + elf.section(".text") + bytes(4)
    elf.read = lambda address, size: code[address : address + size]
    binary = Binary("x", elf, ARCHITECTURES[architecture], lambda _: None)
    found = [at for at in range(4, len(code) + 1, 2) if follows_system_call(binary, at)]
    assert found == [len(code) - 4]


def test_arm_code_without_tables_unwinds_at_every_instruction(tmp_path, needs):
    # Each instruction is 2 bytes; beside it is how far sp then is below its start.
    body = [("push {r4, r7, lr}", 0), ("sub sp, #16", 12), ("cbz r0, 1f", 28), ("blx r1", 28)]
    body += [("1: add sp, #16", 28), ("pop {r4, r7, pc}", 12)]
    (tmp_path / "x.s").write_text(".syntax unified\n.thumb\n" + "\n".join(line for line, _ in body))
    sh(tmp_path, f"{needs('clang')} --target=armv7-linux-gnueabihf -c x.s")
    elf = Elf((tmp_path / "x.o").read_bytes())
    elf.read = lambda address, size: elf.section(".text")[address : address + size]
    binary = Binary("x", elf, ARCHITECTURES["armv7"], lambda _: None)
    for place, (_, depth) in enumerate(body):
        registers = {13: 0x7000_0000 - depth, 14: 0x9999 if depth else 0x4321}
        rule = binary.frame_and_rule(2 * place)[1]
        stack = defaultdict(int, {0x7000_0000 - 4: 0x4321} if depth else {})
        assert rule.step(registers, stack.__getitem__, 2 * place) == 0x4321
        assert registers[13] == 0x7000_0000


def test_a_program_in_arm_state_is_read_as_such_down_to_its_entry_point(tmp_path, needs):
    """`choose` has so many conditions that, by itself, it looks like Thumb."""
    start = [".globl _start", "_start:", *["mov r0, #0"] * 14, "bl choose", "bl choose"]
    choose = ["choose: push {r4, lr}", *["movne r0, #1", "moveq r0, #2"] * 4, "pop {r4, pc}"]
    (tmp_path / "x.s").write_text("\n".join([".arm", *start, *choose]))
    needs("ld.lld")
    sh(tmp_path, f"{needs('clang')} --target=arm-linux-gnueabi -nostdlib -fuse-ld=lld -s x.s -o x")
    elf = Elf((tmp_path / "x").read_bytes())
    entry, binary = elf.file["e_entry"], Binary("x", elf, ARCHITECTURES["armv7"], lambda _: None)
    assert binary.frame_and_rule(entry + 58)[1].outermost
    traits = read_traits(elf, "armv7", (entry + 64, entry + 104))
    assert traits.mnemonics == {"push": 1, "movne": 4, "moveq": 4, "pop": 1}


def test_the_mark_at_a_sections_edge_names_no_kernel_function():
    listed = b"c0000100 T __entry_text_start\nc0000100 T __idmap_text_end\nc0000100 T Syscall\n"
    assert KernelSymbols(listed).frame(0xC0000104) == "Syscall [kernel]"
