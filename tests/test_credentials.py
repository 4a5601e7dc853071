"""No password or token in a URL reaches a message, a command line or a file."""

import shlex
import subprocess
from urllib.parse import quote as escaped

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.errors import Unsupported, quote
from lab.setup import debian, packages
from scenarios.credentials import without_credentials
from tests.rig import all_text, in_process, script, with_path


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://debuginfod.debian.net has none", "https://debuginfod.debian.net has none"),
        ("Failed: http://me:pw@[::1]:80/debian.", "Failed: http://...@[::1]:80/...."),
        ("'https://host/TOKEN/deb', then", "'https://host/...', then"),
        ("socks5h://TOKEN@proxy:1080", "socks5h://...@proxy:1080"),
        ("http://host?key=TOKEN", "http://host/..."),
        ("http://me:pass/word@host/", "http://..."),
        ("file:///srv/mirror", "file:///srv/mirror"),
    ],
)
def test_a_url_keeps_its_scheme_and_host(text, shown):
    assert without_credentials(text) == shown


@given(
    st.text("@:/?#%'\"`$.,;)[]\\a1", max_size=6),
    st.sampled_from(["me:{}@host/a", "{}@host", "host/{}/a", "host/a?key={}", "me:{}@host:1/a@b"]),
    st.sampled_from([str, escaped]),
    st.sampled_from([str, shlex.quote, repr, lambda url: f"{'x' * 280} {url}"]),
)
def test_no_part_of_a_secret_is_quoted(middle, place, encode, dress):
    shown = quote(dress(f"https://{place.format(encode(f'QQ{middle}ZZ'))}"))
    assert "QQ" not in shown and "ZZ" not in shown


def test_an_error_that_repeats_an_argument_leaves_its_password_out():
    said = in_process("run", "--server-host", "ssh://me:s3cret@ho$t", check=2).stderr
    assert "s3cret" not in said


def test_a_mirrors_and_a_proxys_passwords_reach_apt_and_nothing_else(tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    script(tools / "apt-config", "echo 'Acquire::http::Proxy \"http://me:s3cret@proxy:1/\";'")
    # As the real one does, it copies its settings into the tree and quotes them when it fails.
    copying = f"""echo "$@" >{tmp_path}/arguments; mkdir -p root/etc/apt
        for word; do case $word in --aptopt=/*) settings=${{word#*=}} ;; esac; done
        cat - "$settings" | tee root/etc/apt/settings {tools}/received >&2; exit 1"""
    script(tools / "mmdebstrap", copying)
    monkeypatch.setenv("PATH", with_path(tools)["PATH"])
    monkeypatch.setattr(packages, "ensure", lambda *_: None)
    monkeypatch.setattr(debian, "mirror", lambda: "https://me:s3cret@mirror/s3cret/debian")
    (cache := tmp_path / "cache").mkdir()
    with pytest.raises(Unsupported, match=r"(?s)@mirror.*@proxy") as refusal:
        debian.unpack(cache / "root", "x86_64", ["hello"])
    assert (tools / "received").read_text().count("s3cret") == 3
    assert "s3cret" not in f"{refusal.value}{all_text(cache)}{(tmp_path / 'arguments').read_text()}"


def test_a_malformed_mirror_is_not_repeated(monkeypatch):
    monkeypatch.setenv("OVPNLAB_DEBIAN_MIRROR", "me:s3cret@mirror")
    with pytest.raises(Unsupported) as refusal:
        debian.mirror.__wrapped__()
    assert "s3cret" not in str(refusal.value)


def test_apts_own_messages_lose_their_passwords():
    definition = packages.SCRIPT.read_text().partition("\nwithout_credentials() ")[2]
    said = subprocess.check_output(
        ["sh", "-c", definition.partition("\n\n")[0]],
        input="W: Failed to fetch http://me:s3cret@mirror/s3cret/Release  404\n",
        text=True,
    )
    assert said == "W: Failed to fetch http://mirror/...  404\n"
