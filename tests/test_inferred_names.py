"""The names of a stripped OpenVPN's functions: right, or left out."""

import json
import random
import re
import struct
import subprocess
from pathlib import Path

import pytest

from lab.setup import name_tables
from tracing.machine_code.architecture import of_elf_header
from tracing.machine_code.arm_flow import exact_bounds
from tracing.machine_code.arm_functions import ArmFunctions
from tracing.machine_code.elf import PARSE_ERRORS, Elf
from tracing.machine_code.references import References, read_references
from tracing.naming import openvpn_names
from tracing.naming.call_sites import CallSites, index_calls
from tracing.naming.inference import infer_names
from tracing.naming.source_graph import (
    TABLES,
    SourceFunction,
    from_json,
    marks_of,
    table_for,
    to_json,
)
from tracing.stacks import source_name
from tracing.unwinding.binary import Binary


def compiled(texts="", calls=(), pointers=()):
    return References(set(), {text.encode() for text in texts.split()}, set(calls), set(pointers))


def source(file, texts="", calls="", pointers="", exported=True):
    marks = marks_of(compiled(texts))
    return SourceFunction(
        frozenset([file]), exported, marks, frozenset(calls.split()), frozenset(pointers.split())
    )


def test_a_function_with_its_callee_merged_in_has_its_own_name():
    graph = {
        "inner": source(0, "one two three", exported=False),
        "outer": source(0, "four", "inner"),
    }
    assert infer_names(graph, {16: compiled("one two three four")}) == {16: "outer"}


def test_a_caller_in_another_file_cannot_have_merged_it():
    graph = {"work": source(0, "one two three"), "loop": source(1, calls="work")}
    program = {16: compiled("one two three"), 32: compiled(calls=[16])}
    assert infer_names(graph, program) == {16: "work", 32: "loop"}


def test_a_function_that_may_be_its_wrapper_gets_no_name():
    graph = {
        "inner": source(0, "one two three", exported=False),
        "wrapper": source(0, calls="inner", exported=False),
        "top": source(0, "four five six", "wrapper"),
    }
    program = {16: compiled("one two three"), 32: compiled("four five six", [16])}
    assert infer_names(graph, program) == {32: "top"}


@pytest.mark.parametrize(
    ("exported", "expected"), [(True, {16: "first", 32: "second"}), (False, {})]
)
def test_only_exported_twins_are_told_apart_by_their_order(exported, expected):
    graph = {name: source(0, "one two", exported=exported) for name in ("first", "second")}
    assert infer_names(graph, {16: compiled("one two"), 32: compiled("one two")}) == expected


def test_both_parts_of_a_split_function_have_its_name():
    graph = {"work": source(0, "one two three"), "loop": source(1, "four five six", "work")}
    graph["spare"] = source(1, "seven eight nine")
    program = {
        16: compiled("one two three"),
        32: compiled(calls=[16]),
        48: compiled("four five six", [32]),
    }
    assert infer_names(graph, program) == {16: "work", 32: "work", 48: "loop"}


def test_a_function_that_the_table_lacks_borrows_no_name():
    graph = {"old": source(0, "one two")}
    assert infer_names(graph, {16: compiled("one two")}) == {16: "old"}
    assert infer_names(graph, {16: compiled("one two three four five")}) == {}


def test_marks_do_not_depend_on_the_build():
    ours = References({"__recv_chk", "EVP_MD_get_size", "memcpy"}, {b"ssl.c", b"done\n"})
    theirs = References({"recv", "EVP_MD_size", "puts"}, {b"../../src/ssl.c", b"done"})
    assert marks_of(ours) == marks_of(theirs) and len(marks_of(ours)) == 4


@pytest.mark.parametrize(
    "symbol", ["f", "f.cold", "f.part.0", "f.constprop.0.isra.0", "f.lto_priv.1", "f.llvm.123"]
)
def test_a_compiler_s_suffix_is_no_part_of_a_name(symbol):
    assert source_name(symbol) == "f"
    assert source_name("runtime.main") == "runtime.main"


@pytest.mark.parametrize(
    ("title", "table"),
    [
        (b"OpenVPN 2.6.3 x86_64-pc-linux-gnu [SSL (OpenSSL)] [LZO]", "2.6.json"),
        (b"OpenVPN 2.7_rc1 [git:master/1234] aarch64-linux [SSL (OpenSSL)]", "2.7.json"),
        (b"OpenVPN 2.4.12 x86_64-pc-linux-gnu [SSL (OpenSSL)]", None),
        (b"OpenVPN 2.6.3 x86_64-pc-linux-gnu [SSL (mbed TLS)]", None),
        (b"needs OpenVPN 2.6 or later\0[SSL (OpenSSL)]", None),
    ],
)
def test_only_a_known_series_has_a_table(title, table):
    assert table_for(title) == (table and TABLES / table)


@pytest.mark.parametrize("series", name_tables.SUITES)
def test_a_table_holds_only_names_and_digests(series):
    text = (TABLES / f"{series}.json").read_text()
    for name, _, _, marks, _, _ in json.loads(text):
        assert name.isidentifier() and re.fullmatch(r"([0-9a-f]{8} ?)*", marks)
    graph = from_json(text)
    assert to_json(graph) == text and "tls_process" in graph["tls_multi_process"].calls


def test_thumb_functions_are_parted_where_nothing_calls_them():
    code = struct.pack(
        "<10H",
        *(0x4801, 0x4478, 0x4770, 0xBF00),  # ldr r0, [pc, #4]; add r0, pc; bx lr; nop
        *(0x4770, 0x4770),  # its constant, which looks like two returns
        *(0xB100, 0x4770, 0x2000, 0x4770),  # cbz past a return, to a second one
    )
    assert exact_bounds(code, 0x1000, 0x1000, []) == [(0x1000, 0x100C), (0x100C, 0x1014)]


def test_bytes_that_are_no_code_give_bounds_within_them():
    code = random.Random(1).randbytes(20_001)
    bounds = exact_bounds(code, 0x1000, 0x1000, [])
    assert bounds and all(0x1000 <= start < end <= 0x1002 + len(code) for start, end in bounds)


FILES = {
    "log.c": """
        int puts(const char *); int close(int);
        static void say(const char *text) { puts(text); close(2); }
        void warn(void) { say("a warning"); }
        void fail(void) { say("a failure"); }
    """,
    "work.c": """
        void warn(void), fail(void); int unlink(const char *), (*hook)(void);
        static int tidy(void) { return unlink("a stale file") + 1; }
        __attribute__((noinline)) void work(int n) {
            hook = tidy;
            switch (n) {
            case 0: unlink("zero"); break;
            case 1: warn(); break;
            case 2: unlink("two"); warn(); break;
            case 3: fail(); break;
            case 4: fail(); unlink("four"); break;
            }
        }
        void no_marks(int n) { work(n); fail(); }
    """,
    "main.c": "void work(int), no_marks(int); void _start(void) { work(1); no_marks(2); }",
}


def link(folder, clang, flags):
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "c.c").write_text("void puts(void) {} void close(void) {} void unlink(void) {}")
    common = [clang, *flags.split(), "-w", "-fno-builtin", "-nostdlib", "-fuse-ld=lld"]
    for rest in (["-shared", "c.c", "-o", "c.so"], ["-fPIE", "-pie", *FILES, "c.so", "-o", "x"]):
        subprocess.run([*common, *rest], check=True, cwd=folder, timeout=60)
    return folder / "x"


@pytest.mark.parametrize(
    "target",
    ["x86_64-linux-gnu", "aarch64-linux-gnu", "armv7-linux-gnueabihf", "thumbv7-linux-gnueabihf"],
)
def test_one_table_names_an_optimised_build_for_each_architecture(target, needs, tmp_path):
    clang, _ = needs("clang"), needs("ld.lld")
    graph = name_tables.graph_of(link(tmp_path, clang, f"{name_tables.FLAGS} -gdwarf-aranges"))
    # For a jump from Thumb to an import, the linker would add a function of its own.
    thumb = "-mthumb -fno-optimize-sibling-calls" if target.startswith("thumb") else ""
    elf = Elf(link(tmp_path, clang, f"-O2 --target={target} {thumb}").read_bytes())
    symbols = list(elf.functions(".symtab", ".strtab"))
    bounds = [(symbol.start, symbol.start + symbol.size) for symbol in symbols]
    if "v7" in target:
        text = elf.section(".text"), elf.section_address(".text")
        bounds = exact_bounds(*text, elf.file["e_entry"] & ~1, [])
    names = infer_names(graph, read_references(elf, of_elf_header(elf.data), bounds))
    assert names == {symbol.start: symbol.name for symbol in symbols}


@pytest.mark.parametrize("state", ["-marm", "-mthumb"])
def test_calls_part_a_stripped_programs_functions_in_either_state(state, needs, tmp_path):
    clang, _ = needs("clang"), needs("ld.lld")
    elf = Elf(link(tmp_path, clang, f"-O0 --target=armv7-linux-gnueabihf {state}").read_bytes())
    symbols = {symbol.name: symbol for symbol in elf.functions(".symtab", ".strtab")}
    functions, sites = ArmFunctions(elf), CallSites(index_calls(elf, "armv7"))
    for name, calls in {"say": 2, "warn": 2, "fail": 3, "no_marks": 1}.items():
        start = symbols[name].start
        assert functions.bounds(start + 4)[0] == start and len(sites.of(start)) == calls


def binary_of(data, cache=None, debug_file=None):
    return Binary("openvpn", Elf(data), of_elf_header(data), lambda _: debug_file, cache)


def shown(binary):
    start, size = binary.elf.section_address(".text"), len(binary.elf.section(".text"))
    return {binary.frame_and_rule(at)[0].split()[0] for at in range(start, start + size, 2048)}


@pytest.fixture(scope="module")
def packaged(needs):
    data = Path(needs("openvpn")).read_bytes()
    if not table_for(data) or not binary_of(data).names.stripped:
        pytest.skip("This machine's OpenVPN has symbols, or no table.")
    return data


def test_a_packaged_openvpn_is_named_once_and_then_from_the_cache(packaged, tmp_path, monkeypatch):
    names = shown(binary_of(packaged, tmp_path))
    assert {"~add_option", "~tls_multi_process", "~init_instance"} <= names
    assert sum(name.startswith("~") for name in names) > 0.8 * len(names)
    monkeypatch.setattr(openvpn_names, "read_references", None)
    assert shown(binary_of(packaged, tmp_path)) == names


@pytest.fixture
def inferences(monkeypatch):
    """Stands in for the slow steps, and counts how often they are taken."""
    taken = []

    def infer(_, program):
        taken.append(program)
        return dict.fromkeys(program, "guess")

    def read(_, __, bounds):
        return {start: References() for start, _ in bounds}

    monkeypatch.setattr(openvpn_names, "infer_names", infer)
    monkeypatch.setattr(openvpn_names, "read_references", read)
    return taken


def name_in_the_middle(binary):
    address = binary.elf.section_address(".text") + len(binary.elf.section(".text")) // 2
    return next(
        name
        for at in range(64)
        if "unknown" not in (name := binary.frame_and_rule(address + at)[0])
    )


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda text: text[:-9], lambda text: text.replace(b"gue", b"ble")]
)
def test_a_damaged_cache_is_made_again(packaged, inferences, tmp_path, damage):
    binary_of(packaged, tmp_path).guesses.prepare()
    (kept,) = tmp_path.glob("*.openvpn")
    kept.write_bytes(damage(kept.read_bytes()))
    for _ in range(2):
        assert name_in_the_middle(binary_of(packaged, tmp_path)) == "~guess [openvpn]"
    assert len(inferences) == 2


def test_a_cache_that_cannot_be_written_does_no_harm(packaged, inferences, tmp_path):
    (tmp_path / "file").touch()
    assert name_in_the_middle(binary_of(packaged, tmp_path / "file" / "x")) == "~guess [openvpn]"


def test_another_program_or_method_does_not_use_the_cached_names(
    packaged, inferences, tmp_path, monkeypatch
):
    binary_of(packaged, tmp_path).guesses.prepare()
    binary_of(packaged + b"\0", tmp_path).guesses.prepare()
    monkeypatch.setattr("tracing.naming.build_memo._version", lambda: 1)
    binary_of(packaged, tmp_path).guesses.prepare()
    assert len(inferences) == 3


def test_a_real_symbol_wins(packaged, inferences, needs, tmp_path):
    binary = binary_of(packaged)
    start, _ = binary.bounds(binary.elf.file["e_entry"])
    assert binary.frame_and_rule(start)[0] == "~_start [openvpn]"
    (tmp_path / "x").write_bytes(packaged)
    place = start - binary.elf.section_address(".text")
    command = [needs("objcopy"), f"--add-symbol=real=.text:{place},function", tmp_path / "x"]
    subprocess.run(command, check=True, timeout=60)
    # objcopy gives the symbol no size.
    data = (tmp_path / "x").read_bytes()
    at = data.rindex(struct.pack("<QQ", start, 0))
    data = data[:at] + struct.pack("<QQ", start, 8) + data[at + 16 :]
    assert binary_of(data).frame_and_rule(start)[0] == "real [openvpn]"


def test_a_version_without_a_table_gets_no_names(packaged):
    other = re.sub(rb"OpenVPN 2\.\d\.", b"OpenVPN 2.9.", packaged)
    assert not any(name.startswith("~") for name in shown(binary_of(other)))


@pytest.mark.parametrize("section", [".text", ".eh_frame_hdr", None])
def test_a_damaged_program_gets_no_names(packaged, section):
    data = packaged[: len(packaged) // 2]
    if section and (whole := Elf(packaged).section(section)):
        noise = random.Random(1).randbytes(len(whole) - 12)
        data = packaged.replace(whole, whole[:12] + noise)
    try:
        binary = binary_of(data)
    except PARSE_ERRORS:
        assert section is None
    else:
        binary.guesses.prepare()
        # So much noise does hold an AES instruction, and that is named for what it is.
        assert {name for name in shown(binary) if name.startswith("~")} <= {"~AES"}
