"""The judgement of why a server is slow, on evidence whose truth is planted."""

import subprocess
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats.causes import TITLES, Load, Quota, Stall
from analysis.judgements.causes import diagnose
from analysis.judgements.causes.installation import Chain, Installation
from analysis.judgements.causes.sampled import SampledShares, sampled_shares
from analysis.views.reports.profile.diagnosis import _healthy
from lab.machines.control_groups import parse_groups, throttling
from lab.measuring.running_server import _own_fragments
from lab.programs.firewall import parse_iptables
from lab.programs.running_config import parse_command_line
from scenarios.configs.lines import split_directives
from scenarios.configs.side import Side
from scenarios.configs.versions import running_version

HEALTHY = Load(
    seconds=10,
    cpu_share=0.5,
    waiting_share=0.05,
    packets_in=100_000,
    packets_out=100_000,
    bytes_in=10**8,
    bytes_out=10**8,
    socket_drops=3,
    socket_buffer_bytes=212_992,
    tun_drops=0,
    tun_queue_packets=500,
    fragmented_in=0,
    fragmented_out=0,
)
SCRIPT = [Stall(kind="script", name="ldap.sh", share=0.2)]
THROTTLED = Quota(cores=0.2, periods=100, throttled_periods=95)


def server(config="server 10.8.0.0 255.255.255.0", version="2.6.14", **facts):
    side = Side(
        "server", running_version(version), tuple(split_directives(config.split("\n"), None))
    )
    return Installation(side, 77, devices=("tun0",), **facts)


def causes(installation=None, samples=None, **evidence):
    sampled = SampledShares(Counter(samples or {}), 1000)
    return diagnose(HEALTHY.model_copy(update=evidence), sampled, installation or server())


CASES = {
    "healthy": ({}, []),
    "polling at half load": ({"samples": {"control-channel": 150}}, []),
    "some waiting with time to spare": ({"waiting_share": 0.32}, []),
    "an idle server in a throttled group": (
        {"cpu_share": 0, "waiting_share": 0, "quota": THROTTLED},
        [],
    ),
    "a few rules": ({"samples": {"firewall/rules": 100}}, []),
    "full": ({"cpu_share": 0.97}, ["cpu"]),
    "full, and so dropping": (
        {"cpu_share": 0.97, "socket_drops": 150_000, "tun_drops": 9000},
        ["cpu"],
    ),
    "nearly full, and dropping": ({"cpu_share": 0.82, "socket_drops": 900}, ["cpu"]),
    "nearly full, and dropping only because its buffer is tiny": (
        {"cpu_share": 0.82, "socket_drops": 900, "socket_buffer_bytes": 8192},
        ["socket-buffer"],
    ),
    "full with a tiny buffer": (
        {"cpu_share": 0.97, "socket_drops": 900, "socket_buffer_bytes": 8192},
        ["socket-buffer", "cpu"],
    ),
    "bursts": ({"socket_drops": 5000}, ["socket-buffer"]),
    "short queue": ({"tun_drops": 300, "tun_queue_packets": 4}, ["tun-queue"]),
    "crowded out": (
        {"cpu_share": 0.3, "waiting_share": 0.7, "socket_drops": 90_000},
        ["cpu-contention"],
    ),
    "throttled": ({"cpu_share": 0.2, "waiting_share": 0.8, "quota": THROTTLED}, ["cpu-quota"]),
    "blocked, and so dropping": ({"stalls": SCRIPT, "socket_drops": 20_000}, ["blocked"]),
    "one long stall": (
        {"stalls": [SCRIPT[0].model_copy(update={"share": 0.01})], "longest_stall_seconds": 0.6},
        ["blocked"],
    ),
    "fragments": ({"fragmented_in": 60_000}, ["fragments"]),
    "full of rules": (
        {"cpu_share": 1, "samples": {"firewall/rules": 740, "logging": 200}},
        ["firewall", "logging", "cpu"],
    ),
    "full, polling": (
        {"cpu_share": 1, "samples": {"control-channel": 150}},
        ["tls-polling", "cpu"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_evidence_gives_its_causes_in_order(name):
    evidence, expected = CASES[name]
    found = causes(**evidence)
    assert [cause.code for cause in found] == expected
    assert all(any(map(str.isdigit, each.evidence)) and each.advice in each.fix for each in found)


def test_the_cases_cover_every_code():
    assert {code for _, codes in CASES.values() for code in codes} == set(TITLES)


def test_a_few_samples_name_no_cause():
    assert not diagnose(HEALTHY, SampledShares(Counter(logging=4), 40), server())


@pytest.mark.parametrize(
    ("frames", "name"),
    [
        ("~x_msg [openvpn];write [libc.so.6];ext4_file_write_iter [kernel]", "logging"),
        ("0x1234 [openvpn];__vfprintf_internal [libc.so.6]", "logging"),
        (
            "write [libc.so.6];nf_hook_slow [kernel];nft_do_chain [kernel:nf_tables]",
            "firewall/rules",
        ),
        ("write [libc.so.6];nf_hook_slow [kernel];nf_conntrack_in [kernel]", "firewall"),
        ("sendto [libc.so.6];ip_output [kernel];ip_do_fragment [kernel]", "fragmenting"),
    ],
)
def test_a_stack_counts_for_its_cause(frames, name):
    assert (
        sampled_shares(None, Counter({(0, ("openvpn", *frames.split(";"))): 5})).counts[name] == 5
    )


def test_a_forwarded_packet_that_is_split_is_not_the_tunnels():
    frames = "openvpn", "write [libc.so.6]", "ip_output [kernel]", "ip_do_fragment [kernel]"
    assert not sampled_shares(None, Counter({(0, frames): 5})).counts["fragmenting"]


@given(st.integers(1000, 10**6), st.integers(1, 10**6), st.floats(0, 1))
def test_another_programs_fragments_are_not_the_servers(own, others, share):
    fragmented = int(others * share)
    if abs(fragmented - own) > 0.03 * own:
        assert _own_fragments(fragmented, own, own + others, was_seen=False) == 0


@pytest.mark.parametrize(
    ("version", "lines"),
    [
        ("2.5.9", ["mssfix 1352"]),
        ("2.6.14", ["mssfix 1400 mtu", "tun-mtu 1280", 'push "tun-mtu 1280"']),
    ],
)
def test_the_fix_for_fragments_suits_the_version(version, lines):
    assert (
        causes(server(version=version, path_mtu=1400), fragmented_out=9e4)[0].config_lines == lines
    )


def test_only_the_script_that_blocks_is_deferred_and_its_arguments_are_not_stored():
    config = (
        'client-connect /x/fast.sh\nauth-user-pass-verify "/x/ldap.sh --password hunter2" via-env'
    )
    (cause,) = causes(server(config), stalls=SCRIPT)
    wrapped = '"/etc/openvpn/defer-login.sh /x/ldap.sh YOUR-ARGUMENTS"'
    assert cause.config_lines == [f"auth-user-pass-verify {wrapped} via-env"]
    assert "hunter2" not in cause.model_dump_json()
    (old,) = causes(server(config, "2.5.9"), stalls=SCRIPT)
    assert not old.config_lines and "always waits" in old.advice


@pytest.mark.parametrize(
    ("cgroup", "command"),
    [
        (
            "0::/system.slice/openvpn-server@a.service",
            "systemctl set-property openvpn-server@a.service CPUQuota=",
        ),
        (
            f"0::/system.slice/docker-{'ab' * 32}.scope",
            'docker update --cpus "$(nproc)" abababababab',
        ),
        (
            f"0::/machine.slice/libpod-{'ab' * 32}.scope",
            'podman update --cpus "$(nproc)" abababababab',
        ),
        ("0::/my vpn", "echo max > '/sys/fs/cgroup/my vpn/cpu.max'"),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/vpn\n0::/",
            "echo -1 > /sys/fs/cgroup/cpu/vpn/cpu.cfs_quota_us",
        ),
    ],
)
def test_a_quota_is_lifted_through_whatever_set_it(cgroup, command):
    installation = server(throttling_group=parse_groups(cgroup)[0])
    assert causes(installation, cpu_share=0.2, waiting_share=0.8, quota=THROTTLED)[0].commands == [
        command
    ]


def test_throttling_is_counted_between_two_readings():
    text = "usage_usec 5\nnr_periods {}\nnr_throttled {}\nthrottled_usec 9\n"
    assert throttling(0.2, text.format(10, 5), text.format(110, 100)) == THROTTLED
    assert throttling(0.2, text.format(10, 5), "") is None


def test_a_small_kernel_limit_is_raised_before_the_buffer():
    small = server(largest_socket_buffer_bytes=212_992)
    assert "rmem_max=2097152" in causes(small, socket_drops=5000)[0].commands[0]
    assert not causes(replace(small, largest_socket_buffer_bytes=1 << 22), socket_drops=5000)[
        0
    ].commands


def test_a_name_stays_one_word_in_a_command():
    chain = Chain("iptables", "ip", "filter", "$(echo x) y", 9)
    (cause,) = causes(server(longest_chain=chain), samples={"firewall/rules": 700})
    shell = f'iptables() {{ echo "$4"; }}; {cause.commands[0]}'
    assert subprocess.check_output(["sh", "-c", shell], text=True, timeout=10) == "$(echo x) y\n"


def test_iptables_chains_are_counted():
    listing = "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -j A\n-A A -j DROP\n-A A -j LOG\nCOMMIT\n"
    assert {c.name: c.rules for c in parse_iptables(listing, "iptables")} == {"FORWARD": 1, "A": 2}


@pytest.mark.parametrize(
    ("listing", "chains"),
    [
        ("*mangle\n-A PREROUTING -s 10.8.0.2 -j MARK --set-mark 1\nCOMMIT", []),
        ("*filter\n-A FORWARD -j A\n-A A -j DROP\n-A FORWARD -j TCPMSS --set-mss 1300\nCOMMIT", []),
        ("*filter\n-A INPUT -p tcp --dport 22 -j f2b\n-A f2b -j DROP\nCOMMIT", ["INPUT"]),
    ],
)
def test_no_rule_is_offered_that_would_skip_a_mark_or_miss_the_tunnel(listing, chains):
    assert [chain.name for chain in parse_iptables(listing, "iptables")] == chains


def test_an_unread_config_gets_no_list_of_ciphers():
    shares = SampledShares(Counter({"crypto": 400, "crypto/hmac": 200}), 1000)
    load = HEALTHY.model_copy(update={"cpu_share": 0.95})
    assert diagnose(load, shares, server())[0].config_lines
    (cause,) = diagnose(load, shares, server(is_config_whole=False))
    assert not cause.config_lines and "keep the rest" in cause.advice


def test_the_wrapper_is_installed_by_a_command_only_where_the_server_would_find_it():
    (cause,) = causes(server("client-connect /x/ldap.sh", sees_the_labs_files=False), stalls=SCRIPT)
    assert not cause.commands and "First copy" in cause.advice


@pytest.mark.parametrize(
    ("config", "kind", "blames_a_plugin"),
    [("dev tun", "other", False), ("dev tun", "socket", False), ("plugin /x.so", "socket", True)],
)
def test_only_a_plugin_that_exists_is_blamed(config, kind, blames_a_plugin):
    (cause,) = causes(server(config), stalls=[Stall(kind=kind, name="", share=0.2)])
    assert ("plug-in" in cause.advice) == blames_a_plugin


def test_a_command_line_is_read_as_directives():
    found = parse_command_line(["--status", "/run/s", "10", "--config", "a.conf"])
    assert [(d.name, *d.arguments) for d in found] == [
        ("status", "/run/s", "10"),
        ("config", "a.conf"),
    ]
    assert parse_command_line(["a.conf"])[0].name == "config"


@pytest.mark.parametrize(
    ("running", "waiting", "room"),
    [(0.3, 0.05, "at least 2.5 times"), (0.68, 0.18, "little room"), (0.07, 0, "least 12 times")],
)
def test_a_healthy_servers_room_ends_where_its_core_would_count_as_full(running, waiting, room):
    load = HEALTHY.model_copy(update={"cpu_share": running, "waiting_share": waiting})
    assert room in _healthy(load, "The server")
