"""A command that the lab prints gives the same words back when a shell reads it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.rig import DATA
from lab.cli.options import command_line
from scenarios.text import printable, shell_line
from tests.rig import in_process

AWKWARD = "my  $(echo x) 'results' \"$HOME\";*"


def as_a_shell_reads(line):
    command = ["bash", "-c", f"printf '%s\\0' {line}"]
    said = subprocess.run(command, capture_output=True, check=True, timeout=30).stdout
    return [os.fsdecode(word) for word in said.split(b"\0")[:-1]]


@settings(max_examples=40)
@given(st.lists(st.text(" \t\n\x1b'\"\\$(`)*~;#=7a\xe9\xa0\u202e"), min_size=1))
def test_any_word_survives_the_terminal_and_the_shell(words):
    line = shell_line(words)
    assert printable(line) == line and "\n" not in line
    assert as_a_shell_reads(line) == words


def test_a_name_that_is_not_utf_8_or_looks_like_a_flag_stays_that_file():
    latin = os.fsdecode(b"caf\xe9.ovpn")
    line = command_line("advise", {}, Path("-x.ovpn"), Path(latin), budget=1234567.0)
    assert as_a_shell_reads(line)[2:] == ["./-x.ovpn", latin, "--budget", "1234567"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / AWKWARD


def repeating(out):
    return as_a_shell_reads(re.findall(r"(?m)^ovpnlab .*", (out / "report.md").read_text())[-1])


def test_the_commands_that_repeat_a_comparison_and_a_history(folder, tmp_path):
    runs = [shutil.copytree(DATA / "format-1", folder / name) for name in ("a", "b")]
    in_process("compare", *runs, "--out", tmp_path / "compared")
    assert repeating(tmp_path / "compared") == [
        "ovpnlab",
        "compare",
        *map(str, runs),
        "--margin",
        "3",
        "--metric",
        "throughput",
    ]
    in_process("history", folder, "--out", tmp_path / "history")
    assert repeating(tmp_path / "history") == ["ovpnlab", "history", str(folder)]
