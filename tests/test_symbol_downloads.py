"""`--symbols download`, against servers on loopback."""

import base64
import http.server
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from bench import planted
from lab.setup import debuginfod
from lab.setup.cache import cache_root
from tests.rig import FOR_SHARES, all_text, document, in_process, load, ovpnlab, programs_of
from tracing.machine_code.elf import build_id


@pytest.mark.parametrize(
    ("os_release", "host"),
    [
        ('NAME="Debian GNU/Linux"\nID=debian\n', "debuginfod.debian.net"),
        ("ID=ubuntu\nID_LIKE=debian\n", "debuginfod.ubuntu.com"),
        ('ID=linuxmint\nID_LIKE="ubuntu debian"\n', "debuginfod.ubuntu.com"),
        ('ID="opensuse-tumbleweed"\n', "debuginfod.opensuse.org"),
        ("ID=alpine\n", None),
    ],
)
def test_the_server_is_the_distributions_unless_one_is_given(monkeypatch, os_release, host):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    assert debuginfod.servers(os_release) == ([f"https://{host}"] if host else [])
    monkeypatch.setenv("DEBUGINFOD_URLS", "ima:enforcing http://127.0.0.1:1/ file:///x")
    assert debuginfod.servers(os_release) == ["http://127.0.0.1:1/"]


def test_another_word_for_symbols_is_refused():
    assert "local or download" in in_process("run", "--symbols", "yes", check=2).stderr


@pytest.fixture(scope="module")
def stripped(tmp_path_factory, needs):
    """OpenVPN with a stripped library, of a name whose symbols the lab wants, and those symbols."""
    folder = tmp_path_factory.mktemp("stripped")
    (folder / "served").mkdir()
    library, debug = folder / "liblz4.so", folder / "served/library.debug"
    for command in (
        [*planted.compile_command(20_000, 0, library), "-g", "-Wl,--build-id"],
        [needs("objcopy"), "--only-keep-debug", library, debug],
        ["objcopy", "--strip-all", library],
    ):
        subprocess.run(command, check=True, timeout=60)
    return planted.wrapper(folder, library), debug


@contextmanager
def serving(reply):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            reply(self)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def send(data):
    return lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + data)


def drip(handler):
    with suppress(OSError):
        for byte in b"HTTP/1.0 200 OK":
            handler.wfile.write(bytes([byte]))
            time.sleep(0.1)


def test_only_whole_symbols_of_that_build_reach_the_cache(stripped, needs, tmp_path, monkeypatch):
    needs("debuginfod-find")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    data = stripped[1].read_bytes()
    wanted = build_id(data)
    for reply, why in (
        (lambda handler: handler.send_error(404), "has none"),
        (send(data[:-200]), "cut short"),
        (send(data.replace(bytes.fromhex(wanted), bytes(len(wanted) // 2))), "not these symbols"),
        (drip, "within 0.5 s"),
    ):
        with serving(reply) as (url, _), monkeypatch.context() as patch:
            patch.setattr(debuginfod, "SECONDS", 0.5 if reply is drip else 30)
            assert why in debuginfod.download([wanted], [url], tmp_path)[wanted]
        assert not list(tmp_path.iterdir())
    with (
        serving(lambda handler: handler.send_error(500)) as (failing, _),
        serving(send(data)) as (url, _),
    ):
        assert debuginfod.download([wanted], [failing, url], tmp_path) == {}
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [data]


def function_names(result):
    profile = result["ends"]["client"]["profile"]
    assert not profile["unknown"]
    return {each["name"] for each in profile["functions"]}


@pytest.fixture
def uncached(stripped):
    kept = cache_root() / "debug" / f"{build_id(stripped[1].read_bytes())}.debug"
    kept.unlink(missing_ok=True)
    yield
    kept.unlink(missing_ok=True)


def test_without_the_flag_nothing_is_contacted(sampler, stripped, uncached, tmp_path):
    with serving(send(stripped[1].read_bytes())) as (url, asked):
        env = {**os.environ, "DEBUGINFOD_URLS": url, "no_proxy": "127.0.0.1"}
        result = document("run", *FOR_SHARES, "--openvpn", stripped[0], out=tmp_path, env=env)
    assert not asked and planted.FUNCTION not in function_names(result)


def test_a_servers_password_and_token_reach_it_and_nothing_else(
    sampler, needs, stripped, uncached, tmp_path
):
    data = stripped[1].read_bytes()

    def reply(handler):
        login = f"Basic {base64.b64encode(b'me:s3cret').decode()}"
        if handler.headers["Authorization"] != login:
            handler.send_error(401)
        elif handler.path == f"/t0ken/buildid/{build_id(data)}/debuginfo":
            send(data)(handler)
        else:
            handler.send_error(500)

    needs("debuginfod-find")
    with serving(reply) as (url, _):
        urls = f"{url.replace('//', '//me:s3cret@')}/t0ken {url}/?key=t0ken"
        env = os.environ | {"DEBUGINFOD_URLS": urls, "DEBUGINFOD_VERBOSE": "1"}
        env["no_proxy"] = "127.0.0.1"
        flags = *FOR_SHARES, "--openvpn", stripped[0], "--symbols", "download", "--debug"
        done = ovpnlab("run", *flags, "--out", tmp_path, env=env)
    result = load(tmp_path / "result.json")
    assert planted.FUNCTION in function_names(result)
    assert any(url.removeprefix("http://") in warning for warning in result["warnings"])
    everything = done.stdout + done.stderr + all_text(tmp_path)
    assert "s3cret" not in everything and "t0ken" not in everything


# debuginfod listens on every address, so it and the lab get a network namespace of their own.
BESIDE_A_SERVER = """
ip link set lo up
DEBUGINFOD_URLS= debuginfod -F -p 8002 -d :memory: "$0" 2>/dev/null &
trap "kill $!" EXIT
for _ in $(seq 100); do "$PYTHON" -c "$ASK" 2>/dev/null && break; sleep 0.2; done
"$@"
"""


@pytest.mark.guests  # it fetches much
def test_a_real_debuginfod_gives_the_names(root, sampler, stripped, uncached, tmp_path):
    url, wanted = "http://127.0.0.1:8002", build_id(stripped[1].read_bytes())
    env = programs_of("bookworm", ["/usr/bin/debuginfod"], tmp_path)
    env |= {"DEBUGINFOD_URLS": url, "no_proxy": "127.0.0.1", "PYTHON": sys.executable}
    env["ASK"] = (
        f"import urllib.request as r; r.urlopen('{url}/buildid/{wanted}/debuginfo', timeout=5)"
    )
    before = ["unshare", "--net", "sh", "-ec", BESIDE_A_SERVER, stripped[1].parent]
    flags = *FOR_SHARES, "--openvpn", stripped[0]
    result = document(
        "run", *flags, "--symbols", "download", out=tmp_path / "a", env=env, before=before
    )
    assert planted.FUNCTION in function_names(result)
    (lacking,) = [warning for warning in result["warnings"] if "symbols" in warning]
    assert "libcrypto" in lacking and "has none" in lacking
    assert planted.FUNCTION in function_names(document("run", *flags, out=tmp_path / "b"))
