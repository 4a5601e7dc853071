"""Matrix files, inventories and OpenVPN configs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.rig import DATA, ROOT
from scenarios.config import read_configs
from scenarios.errors import InvalidInput
from scenarios.inventory import load_inventory
from scenarios.matrix import load_matrix, take_shard
from scenarios.parse import complete, differences
from scenarios.studies import STUDIES
from tests.rig import in_process, variants

CONFIGS = DATA / "configs"
MATRIX = """[base]
duration = 1
[axes]
cipher = ["aes-256-gcm", "BF-CBC"]
keying = ["tls", "static"]
proto = ["udp", "tcp"]
[[include]]
tun_mtu = 9000
[[exclude]]
cipher = "bf-cbc"
proto = "tcp"
"""


def cells_of(path):
    return load_matrix(str(path)).cells({})


def scenario_of(*paths):
    return complete(read_configs(paths).values)


READERS = [
    (cells_of, MATRIX),
    (load_inventory, (ROOT / "deploy/inventory.toml").read_text()),
    *((scenario_of, path.read_text()) for path in sorted(CONFIGS.iterdir())),
]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def file(data, name="file"):
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return folder / name

    return file


@pytest.mark.parametrize("case", range(len(READERS)))
def test_ordinary_variants_read_like_the_clean_file(write, case):
    read, text = READERS[case]
    clean = read(write(text))
    for data in variants(text):
        assert read(write(data)) == clean


@given(st.data())
def test_a_mangled_file_is_read_or_refused_by_name(write, data):
    read, text = data.draw(st.sampled_from(READERS))
    for _ in range(data.draw(st.integers(1, 3))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = (
            text[:at]
            + data.draw(st.text("\"'\\<>[]{}=#;:,.-\n\t 09aZé", max_size=4))
            + text[at + cut :]
        )
    try:
        assert read(write(text))
    except InvalidInput as error:
        assert len(str(error)) > 20


def test_a_matrix_expands_and_shards(write):
    cells = cells_of(write(MATRIX))
    assert len(cells) == 7
    assert [c.scenario.keying for c in cells if c.impossible] == ["static", "static"]
    shards = [take_shard(cells, f"{n}/3") for n in (1, 2, 3)]
    assert sorted(cells.index(cell) for shard in shards for cell in shard) == list(range(7))
    assert cells_of(write(MATRIX.upper())) == cells


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[base]\nproto = "udp"\n\n[axes]\ncihper = ["x"]', r"file:5: .*Did you mean cipher"),
        ('[[include]]\nproto = "udp"\n[[include]]\nproto = "sctp"', r"file:4: proto"),
        ("[axis]\nproto = 1", r"file:1: .*Did you mean axes"),
        ("[axes]\nproto = []", "no values"),
        (
            f"[axes]\ntun_mtu = {list(range(600, 900))}\nstreams = {list(range(1, 60))}",
            "17,700 cells",
        ),
        ("[base]\ncipher = AES", "line 2"),
        ('[axes]\ncpu = ["noaes"]\n[[exclude]]\ncpu = "noaes."', "file:4: .*excludes nothing"),
        ("", "no cells"),
        (f"[base]\nproto = {'[' * 200}{']' * 200}", "more than 32 levels"),
        (f"[base]\nproto = {'{a=' * 9000}1{'}' * 9000}", "more than 32 levels"),
        (f"{'a.' * 200_000}a = 1", "more than 32 levels"),
        ("[" + '"a" . ' * 100_000 + "a]", "more than 32 levels"),
        (f"[base]\nstreams = 0x{'f' * 9000}", "more than 64 bits"),
        (f"question = {'9' * 9000}", "more than 64 bits"),
        ("[axes]\nip = 4\n" + "[[exclude]]\nip = 4\n" * 20_000, r"1,000 \[\[exclude"),
        ("[[include]]\n" * 20_000, r"10,000 \[\[include"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_matrix_is_refused_with_its_line(write, text, said):
    with pytest.raises(InvalidInput, match=said):
        cells_of(write(text))


@pytest.mark.parametrize("name", STUDIES)
def test_each_study_asks_a_question_of_possible_cells(name):
    assert load_matrix(name).question.endswith("?")
    assert not any(cell.impossible for cell in cells_of(name))


def test_text_outside_ascii_reads_alike_in_each_encoding(write):
    text = 'question = "Caf\xe9s\xa0\u20ac?"\n[base]\nip = 4\n'
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        assert load_matrix(str(write(text.encode(encoding)))).question == "Caf\xe9s \u20ac?"


def test_a_key_that_means_nothing_to_a_tunnel_skips_its_cell(write):
    cells = cells_of(write('[axes]\ntunnel = ["openvpn", "wireguard"]\ndco = ["off", "on"]'))
    assert [bool(cell.impossible) for cell in cells] == [False, False, False, True]


def test_a_plan_says_which_cells_come_to_the_same_tunnel(write):
    file = write('[axes]\ncipher = ["AES-256-GCM", "AES-256-CBC"]\nauth = ["SHA1", "SHA512"]')
    said = in_process("matrix", file, "--dry-run").stdout
    assert "2 scenarios come to the same tunnel" in said and "Measuring 3 scenarios" in said


def test_an_inventory_pairs_and_selects_hosts(write):
    inventory = load_inventory(ROOT / "deploy/inventory.toml")
    assert [host.name for host in inventory.runners([])] == ["pi3", "pi4"]
    assert [host.name for host in inventory.runners(["armv7"])] == ["pi3"]
    assert inventory.host("SERVER").ports == tuple(range(11940, 11948))
    with pytest.raises(InvalidInput, match=r"file:3: .*Did you mean address"):
        load_inventory(write("[hosts.a]\n[hosts.b]\nadress = 1"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "legacy-static.conf",
            {"cipher": "BF-CBC", "auth": "SHA1", "proto": "tcp", "keying": "static"},
        ),
        ("pivpn.ovpn", {"mode": "server"}),
        (
            "pfsense.conf",
            {
                "mode": "server",
                "proto": "tcp",
                "client_openvpn_option": (
                    "sndbuf 393216",
                    "socket-flags TCP_NODELAY",
                    "compress lz4-v2",
                ),
                "server_openvpn_option": ("socket-flags TCP_NODELAY", "compress lz4-v2"),
            },
        ),
        (
            "connections.ovpn",
            {"mode": "server", "proto": "tcp", "ip": 6, "client_openvpn_option": ("mssfix 1200",)},
        ),
        (
            "openwrt",
            {
                "cipher": "CHACHA20-POLY1305",
                "mode": "server",
                "tun_mtu": 1400,
                "client_openvpn_option": ("rcvbuf 65536", "comp-lzo yes"),
                "server_openvpn_option": ("fast-io", "comp-lzo yes"),
            },
        ),
        (
            "office.nmconnection",
            {"cipher": "AES-128-CBC", "proto": "tcp", "keying": "static", "tun_mtu": 1300},
        ),
    ],
)
def test_a_config_gives_its_data_path(name, expected):
    assert differences(scenario_of(CONFIGS / name)) == expected


def test_the_servers_order_decides_and_a_dead_cipher_line_is_named(write):
    client = write("client\ndev tun\nproto tcp\nauth sha512\ndata-ciphers AES-256-GCM:AES-128-CBC")
    scenario = scenario_of(client, CONFIGS / "pfsense.conf")
    assert (scenario.cipher, scenario.auth) == ("AES-128-CBC", "SHA512")
    assert (
        "pivpn.ovpn:10: `cipher AES-256-CBC` has no effect"
        in read_configs([CONFIGS / "pivpn.ovpn"]).notes[-1]
    )


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("Dear reader,\nthis is prose.", "file:1: this is not an OpenVPN config"),
        ("client\n<key>\nMARKER", "file:2: this block is never closed"),
        ('client\nsetenv X "MARKER', "file:2: a quotation"),
        ("client\ncipher MARKER", "file:2: cipher takes"),
        ("client\nsndbuf MARKER", "file:2: sndbuf takes"),
        (b"\x7fELF\0\0", "not text"),
        pytest.param("client\n" + "#" * 2**20, "over 1 MB", id="large"),
    ],
)
def test_a_bad_config_is_refused_without_being_quoted(write, data, said):
    with pytest.raises(InvalidInput, match=said) as caught:
        scenario_of(write(data))
    assert "MARKER" not in str(caught.value)


def test_what_is_no_file_is_refused_at_once():
    with pytest.raises(InvalidInput, match="not a regular file"):
        scenario_of(Path("/dev/zero"))
