"""What happens before anything is measured: help, bad input, Make, and the shipped files."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from bench.rig import ROOT
from bench.synthetic import STORED
from lab.cli.make import arguments_for
from lab.setup import cache
from tests.rig import in_process, ovpnlab, running, script

LIVE = pytest.mark.live


def make(*words, **environment):
    command, env = ["make", *words], {**os.environ, **environment}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        pytest.param("run --cipher chacha20-poly135", "Did you mean CHACHA20-POLY1305", marks=LIVE),
        ("run --tunnel wireguard --cipher bf-cbc", "cipher means nothing to tunnel=wireguard"),
        ("run --proto udp --proto tcp", "--proto is given twice"),
        ("run --keying static", "needs TLS keying"),
        ("run --duration 0", "duration"),
        ("run --openvpn-option 'up /bin/true'", "not a tuning directive"),
        pytest.param("run --openvpn /bin/true", "does not answer as OpenVPN", marks=LIVE),
        ("compare --vary cipher=AES-256-GCM", "two variants"),
        ("matrix cyphers", "Did you mean ciphers"),
        ("matrix quick --shard 3/2", "shard"),
        ("speed --block-bytes 0", "block_bytes"),
        ("negotiate --ciphers 'x\"; load_module y;'", "not a cipher string"),
        ("probe nothing --pid 1", "There is no probe"),
        ("profile --pid ''", "one running OpenVPN"),
        ("profile --pid '7 8'", "one running OpenVPN"),
        ("report .", "no readable result"),
        ("history nowhere", "not a folder"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(words, said, tmp_path):
    assert said in in_process(*shlex.split(words), check=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


def test_an_out_that_holds_a_result_is_refused(tmp_path):
    (tmp_path / "result.json").write_text("mine")
    assert "overwrites none" in in_process("run", "--out", tmp_path, check=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_help_has_the_keys_by_subject_and_loads_no_heavy_library():
    code = "import sys; from lab.cli.main import main; main(['run', '--help-all'])"
    said = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    )
    assert "--tun-mtu" in said and "\nLink:\n  --line" in said
    assert "[default: AES-256-GCM]" in " ".join(said.split())
    assert not {"pydantic", "scipy", "numpy", "jinja2", "capstone"} & set(said.split())


def test_help_into_a_closed_pipe_shows_no_traceback():
    with running("run", "--help") as run:
        run.stdout.close()
        assert run.stderr.read() == ""


@pytest.mark.parametrize(
    ("redirection", "code"), [(">&-", 0), (">&- 2>&- <&-", 0), (">/dev/full", 1)]
)
def test_a_report_is_saved_whatever_becomes_of_the_output(tmp_path, redirection, code):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh"]
    done = ovpnlab("report", STORED, "--out", tmp_path, "--json", before=shell, check=code)
    assert (tmp_path / "report.json").exists()
    assert ("No space left" in done.stderr) is bool(code) and "Exception" not in done.stderr


@pytest.mark.parametrize("damage", ["cut", "changed", "removed", "mode", "file"])
def test_a_damaged_entry_of_the_cache_is_named_and_made_again(
    tmp_path, monkeypatch, capsys, damage
):
    def make(folder):
        script(folder / "program", "true")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = cache.cached("programs", "x", make) / "program"
    whole = program.read_bytes(), program.stat().st_mode
    assert cache.cached("programs", "x", pytest.fail) == program.parent
    monkeypatch.setattr(cache, "_checked", set())  # as in the next run
    {
        "cut": lambda: program.write_bytes(whole[0][:-1]),
        "changed": lambda: program.write_bytes(whole[0].upper()),
        "removed": program.unlink,
        "mode": lambda: program.chmod(0o644),
        "file": lambda: (shutil.rmtree(program.parent), program.parent.touch()),
    }[damage]()
    cache.cached("programs", "x", make)
    assert (program.read_bytes(), program.stat().st_mode) == whole
    assert (f"{program.parent} is damaged" in capsys.readouterr().err) is (damage != "file")


def test_version_and_completion():
    assert re.fullmatch(r"ovpnlab \d+\.\d+\.\d+\n", ovpnlab("--version").stdout)
    env = {**os.environ, "_OVPNLAB_COMPLETE": "complete_bash", "COMP_CWORD": "3"}
    assert ovpnlab(env={**env, "COMP_WORDS": "ovpnlab run --proto t"}).stdout.split() == ["tcp"]


@LIVE
def test_make_passes_text_as_text_and_ignores_the_environment(tmp_path):
    hostile = f"$(shell touch {tmp_path}/a)`touch {tmp_path}/b`';touch {tmp_path}/c;'"
    assert hostile in make("scenario", f"PROTO={hostile}").stderr
    assert list(tmp_path.iterdir()) == []
    assert "4 scenarios" in make("matrix", "DRY_RUN=1", CPU="m68k", ARCH="vax", HOST="x").stdout
    assert "Did you mean CIPHER" in make("scenario", "CIHPER=x").stderr
    assert "make scenario" in make("help").stdout


@pytest.mark.parametrize(
    ("command", "name", "words"),
    [
        ("speed", "CPU", ["--cpu=a", "--cpu=b", "--"]),
        ("image", "ARCH", ["--arch=a", "--arch=b", "--"]),
        ("run", "OPENVPN_OPTION", ["--openvpn-option=a", "--openvpn-option=b", "--"]),
        ("run", "OPENVPN", ["--openvpn=a;b", "--"]),
        ("report", "DIRS", ["--", "a", "b"]),
    ],
)
def test_semicolons_repeat_just_the_flags_that_can_be_repeated(command, name, words):
    assert arguments_for(command, {name: "a;b"}) == [command, *words]


def test_the_workflow_is_valid_and_closed_to_forks(needs):
    subprocess.run([needs("actionlint"), ".github/workflows/nightly.yml"], cwd=ROOT, check=True)
    triggers = (ROOT / ".github/workflows/nightly.yml").read_text().partition("\non:")[2]
    assert re.findall(r"(?m)^  (\w+):", triggers.partition("\n\n")[0]) == [
        "schedule",
        "workflow_dispatch",
    ]


def test_the_systemd_units_are_valid(needs):
    command = [needs("systemd-analyze"), "verify", *ROOT.glob("deploy/ovpnlab-nightly.*")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "ovpnlab" not in done.stderr


def test_the_shell_scripts_are_sound(needs):
    scripts = [
        p for f in (".ci", "deploy", "lab", "requirements") for p in (ROOT / f).rglob("*.sh")
    ]
    assert (
        subprocess.run([needs("shellcheck"), "-S", "warning", *scripts], timeout=60).returncode == 0
    )
