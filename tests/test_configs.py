"""Configs are read as OpenVPN reads them. tests/test_oracle.py holds the model to the program."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.config_pairs import config_pair
from scenarios.config import read_configs
from scenarios.errors import InvalidInput
from scenarios.parse import complete
from tests.rig import in_process

CLIENT = "client\ndev tun\nremote vpn.example.invalid 1194\n"
NET30 = "dev tun\nserver 10.77.0.0 255.255.255.0\n"
SERVER = f"{NET30}topology subnet\n"
PEER_A = "dev tun\nifconfig 10.77.0.1 10.77.0.2\n"
PEER_B = "dev tun\nifconfig 10.77.0.2 10.77.0.1\nremote peer.example.invalid\n"
KEYFILE = (
    "[connection]\nid=shed\ntype=vpn\n[vpn]\n"
    "service-type=org.freedesktop.NetworkManager.openvpn\nconnection-type=tls\n"
)
UCI = "config openvpn 'shed'\n"
UCI_CLIENT = f"{UCI}option dev 'tun'\noption client '1'\nlist remote 'vpn.example.invalid 1194'\n"
UCI_TWO = (
    f"{UCI_CLIENT}option enabled '1'\nconfig openvpn 'barn'\noption enabled '1'\n"
    "option dev 'tun1'\noption server '10.77.0.0 255.255.255.0'\noption proto 'tcp-server'\n"
)
OLD_PAIR = f"{SERVER}cipher AES-256-CBC", f"{CLIENT}data-ciphers AES-256-CBC"
LZ4 = ["compress lz4-v2"]


def case(name, *texts, flags="", **expected):
    return pytest.param(texts, flags, expected, id=name)


def dry_run(folder, texts, flags="", check=0):
    paths = [folder / f"{name}.conf" for name in "ab"[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return in_process("advise", *paths, "--dry-run", "--json", *flags.split(), check=check)


# Scenario keys must be equal. `client` and `server` are an end's tuning directives. `says` and
# `not_says` are looked for in the notes and security flags, and `blocks` in DCO's blockers.
CASES = [
    case("clear text", PEER_B, cipher="NONE", auth="none", says=["not encrypted", "clear text"]),
    case(
        "the last compression wins", f"{CLIENT}comp-lzo no\ncompress lz4-v2", client=LZ4, server=LZ4
    ),
    case(
        "a push comes after the client's lines",
        f'{SERVER}compress lz4-v2\npush "compress lz4-v2"',
        f"{CLIENT}compress\ncomp-lzo no",
        client=LZ4,
        server=LZ4,
    ),
    case(
        "a pushed MTU is capped",
        f"{SERVER}tun-mtu 9000",
        CLIENT,
        tun_mtu=1600,
        client=["mssfix 1492 mtu"],
        says=["the client takes 1600 at most"],
    ),
    case(
        "the server always pushes its MTU",
        SERVER,
        f"{CLIENT}tun-mtu 1300",
        tun_mtu=1500,
        client=["mssfix 1300 fixed"],
        says=["replaces `tun-mtu 1300`"],
    ),
    case(
        "a forced cipher keeps the file's digest",
        f"{CLIENT}cipher AES-256-CBC\nauth SHA512",
        flags="--cipher AES-256-CBC",
        auth="SHA512",
        says=["--cipher has AES-256-CBC measured"],
        not_says=["gives AES-256-GCM"],
        not_tries=["HMAC-SHA512"],
    ),
    case("a keyfile's remote", f"{KEYFILE}remote=vpn.example.invalid:443:tcp", proto="tcp"),
    case("the sockets of 2.7", f"{SERVER}local * 443 tcp-server", proto="tcp", says=["run 2.7"]),
    case("an IPv6 address", "client\ndev tun\nremote 2001:db8::7 1194", ip=6),
    case(
        "switches that are off",
        f"{UCI_CLIENT}option enabled '1'\noption cipher 'AES-256-CBC'\n"
        "option ncp_disable '0'\noption disable_dco '0'",
        cipher="AES-256-GCM",
        blocks=[],
    ),
    case(
        "filtered pushes",
        f'{SERVER}push "sndbuf 65536"\npush "rcvbuf 65536"',
        f'{CLIENT}pull-filter ignore "sndbuf"\npull-filter ignore "rcvbuf"',
        client=[],
        says=["pull-filter (b.conf:4) drops"],
    ),
    case("net30", NET30, blocks=["topology net30, the default"]),
    case("subnet is the default of 2.7", NET30, flags="--server-version 2.7", blocks=[]),
    case("a fallback", f"{CLIENT}data-ciphers-fallback AES-256-CBC", blocks=["fallback cipher"]),
    case("a proxy", f"{CLIENT}proto tcp\nhttp-proxy proxy.example.invalid 3128", blocks=["proxy"]),
    case(
        "a keyfile's tap",
        f"{KEYFILE}remote=vpn.example.invalid\ntap-dev=yes",
        blocks=["dev tap"],
        says=["a tap adds"],
    ),
    case("compress migrate", f"{SERVER}compress migrate", blocks=[], not_says=["VORACLE"]),
    case(
        "enable",
        "config openvpn 'spare'\noption enable '0'\noption dev 'tun'\n"
        f"{UCI_CLIENT}option enable '1'",
        mode="server",
    ),
    case("an instance", UCI_TWO, flags="--instance BARN", proto="tcp"),
    case("the other instance", UCI_TWO, flags="--instance shed", proto="udp"),
    case(
        "an interface of OpenWrt",
        "config interface 'lan'\noption proto 'static'\nconfig interface 'shed'\n"
        "option proto 'openvpn'\noption ovpnproto 'tcp-client'\noption client '1'\n"
        "option dev 'tun'\nlist remote 'vpn.example.invalid 443'",
        proto="tcp",
        mode="server",
    ),
    case(
        "the second remote",
        f"{SERVER}proto tcp-server\nport 443",
        "client\ndev tun\nremote a.example.invalid 1194 udp\nremote a.example.invalid 443 tcp",
        proto="tcp",
        says=["remote number 2"],
    ),
    case("an old server", *OLD_PAIR, flags="--server-version 2.5", cipher="AES-256-CBC"),
    case(
        "a flag wins",
        *OLD_PAIR,
        flags="--cipher AES-256-CBC",
        cipher="AES-256-CBC",
        says=["would not connect"],
    ),
    case(
        "ncp-disable dates the files",
        f"{SERVER}cipher none\nncp-disable",
        f"{CLIENT}cipher none",
        cipher="NONE",
        says=["not encrypted", "taken to run 2.5"],
    ),
    case("a cipher's other name", f"{CLIENT}cipher AES256", cipher="AES-256-GCM"),
    case("an optional cipher", f"{NET30}data-ciphers ?FUTURE:AES-256-GCM", cipher="AES-256-GCM"),
    case(
        "peers fall back",
        f"{PEER_A}tls-server\ndata-ciphers AES-128-GCM\ndata-ciphers-fallback AES-256-CBC",
        f"{PEER_B}tls-client\ndata-ciphers AES-256-GCM\ndata-ciphers-fallback AES-256-CBC",
        cipher="AES-256-CBC",
    ),
    case(
        "what can be pushed",
        f'{SERVER}push "tun-mtu 1380"\npush "shaper 500000"\npush "mssfix 1200"\n'
        'push "reneg-sec 60"',
        tun_mtu=1500,
        client=["shaper 500000"],
        says=['tun-mtu 1380"` gives way', 'mssfix 1200"` has no', 'reneg-sec 60"` has no'],
    ),
    case("a client's push", f'{CLIENT}push "sndbuf 393216"', client=[], says=["server's file"]),
    case(
        "a client's tcp-nodelay warns, and sets its own socket only",
        f"{SERVER}proto tcp",
        f"{CLIENT}proto tcp\ntcp-nodelay",
        client=["socket-flags TCP_NODELAY"],
        server=[],
    ),
    case("a loud log", f"{SERVER}verb 9\nlog /var/log/vpn.log", says=["for each packet"]),
    case(
        "login scripts",
        f"{SERVER}auth-user-pass-verify /bin/ask via-file\nclient-connect /bin/greet",
        says=["auth-user-pass-verify script runs, every client's", "client-connect script runs"],
    ),
    case("an included file", f"{SERVER}config tuning.inc", says=["may change the result"]),
    case(
        "link-mtu", f"{CLIENT}link-mtu 1300", says=["the tunnel's MTU comes to 1275"], tun_mtu=1275
    ),
    case(
        "what an old server would give",
        f"{CLIENT}cipher BF-CBC\ndata-ciphers-fallback BF-CBC",
        cipher="AES-256-GCM",
        says=["Sweet32", "--cipher BF-CBC"],
    ),
    case(
        "fragment 0",
        f"{CLIENT}fragment 0\nmssfix 0",
        client=["mssfix 0"],
        server=[],
        says=["refuses fragment under 68"],
    ),
    case("buffers of 0", f"{CLIENT}proto tcp\nsndbuf 0\nrcvbuf 0", not_tries=["TCP's own buffers"]),
    case(
        "fast-io on 2.7",
        CLIENT,
        flags="--runner qemu --openvpn 2.7 --dco off",
        not_tries=["fast-io"],
    ),
]


@pytest.mark.parametrize(("texts", "flags", "expected"), CASES)
def test_a_config_is_read_as_openvpn_reads_it(tmp_path, texts, flags, expected):
    found = json.loads(dry_run(tmp_path, texts, flags).stdout)
    said = "\n".join([*found["notes"], *found["security"]])
    for key, wanted in expected.items():
        if key in ("says", "not_says"):
            assert [text in said for text in wanted] == [key == "says"] * len(wanted), said
        elif key == "not_tries":
            assert found["to_try"] and not set(wanted) & set(found["to_try"])
        elif key == "blocks":
            blockers = found["dco_blockers"]
            assert len(blockers) == len(wanted) and all(map(str.__contains__, blockers, wanted))
        else:
            key = f"{key}_openvpn_option" if key in ("client", "server") else key
            assert found["scenario"][key] == wanted, key


@pytest.mark.parametrize(
    ("texts", "flags", "said"),
    [
        (
            (f"{SERVER}data-ciphers AES-256-CBC", f"{CLIENT}compat-mode 2.5.0\ncipher AES-256-CBC"),
            "",
            "would not connect",
        ),
        (OLD_PAIR, "", "With a 2.5 server they connect, on AES-256-CBC"),
        (("client\ndev tap\nremote x\ndisable-dco",), "--dco on", "cannot run on DCO"),
        ((f"{UCI}option enabled '1'\noption config '/etc/shed.ovpn'",), "", "Give that file"),
        ((UCI_TWO,), "", "shed, barn. Choose one with --instance"),
        ((UCI_TWO,), "--instance bran", "Did you mean barn"),
        ((CLIENT,), "--instance shed", "OpenWrt"),
        ((CLIENT,), "--server-version 3", "--server-version"),
        ((f"{SERVER}ncp-disable\ncipher BF-CBC",), "--server-version 2.6", "gone from OpenVPN 2.6"),
        ((CLIENT,), "--cpu kvm64", "like-kvm64"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_the_way_out(tmp_path, texts, flags, said):
    assert said in " ".join(dry_run(tmp_path, texts, flags, check=2).stderr.split())


@given(st.integers(0, 10**6), st.sampled_from([("server",), ("client",), ("server", "client")]))
def test_any_generated_config_gives_a_scenario_or_a_reason(tmp_path_factory, seed, roles):
    paths = [tmp_path_factory.getbasetemp() / f"generated-{role}" for role in roles]
    for path, role in zip(paths, roles, strict=True):
        path.write_text(config_pair(seed)[role])
    try:
        reading = read_configs(paths)
    except InvalidInput as error:
        assert "would not connect" in str(error)
    else:
        assert complete(reading.values).cipher
