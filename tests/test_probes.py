"""What `probe` makes of bpftrace's counts, and what it does when a package is missing."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.controller import local
from lab.setup import packages
from tests.rig import in_process
from tracing.probes import SCRIPTS, system_calls
from tracing.probes.output import account_for_totals, join_times_below_overhead, parse_output

TUN, LOG = 5, 1
READ, WRITE, POLL, SENDTO, SENDMMSG, IO_URING_ENTER = 0, 1, 7, 44, 307, 426  # on x86_64


def sized(count):
    return [{"min": 1024, "max": 2047, "count": count}]


def parsed(maps, histograms):
    records = [{"type": "map", "data": {f"@{name}": value}} for name, value in maps.items()]
    records += [{"type": "hist", "data": {f"@{name}": value}} for name, value in histograms.items()]
    found = parse_output("\n".join(map(json.dumps, records)))
    account_for_totals(found)
    return found


def explained(calls, device_packets=None, lost=0, architecture="x86_64", **histograms):
    found = parsed({"all_calls": sum(calls.values()) + lost, "calls": calls}, histograms)
    system_calls.explain(found, architecture, [TUN], device_packets)
    return found


@given(
    st.dictionaries(st.integers(-1, 600), st.integers(1, 10**6)),
    st.integers(0, 9),
    st.sampled_from(["x86_64", "aarch64", "armv7", None]),
)
def test_the_rows_add_up_whatever_the_calls(calls, lost, architecture):
    found = explained(calls, lost=lost, architecture=architecture)
    assert sum(found.tables.get("calls", {}).values()) == sum(calls.values()) + lost


@pytest.mark.parametrize(
    ("architecture", "number"), [("x86_64", 307), ("aarch64", 269), ("armv7", 374)]
)
def test_a_call_is_named_by_the_architecture_of_the_process(architecture, number):
    assert explained({number: 3}, architecture=architecture).tables["calls"] == {"sendmmsg": 3}


def test_a_batch_is_many_packets_and_a_log_line_is_none():
    found = explained(
        {READ: 800, SENDMMSG: 100, SENDTO: 1, WRITE: 299},
        device_packets=790,
        read_bytes={TUN: sized(800)},
        write_bytes={LOG: sized(299)},
        socket_send_bytes=sized(1),
    )
    assert found.counts["packets"] == 800 and found.lines[0] == "1.50 system calls per packet"
    assert list(found.histograms) == ["tun_read_bytes"]
    assert "socket_send_bytes is unknown" in found.lines[1]


@pytest.mark.parametrize(
    ("calls", "histograms"),
    [({POLL: 50}, {}), ({IO_URING_ENTER: 40, WRITE: 10}, {"write_bytes": {TUN: sized(10)}})],
    ids=["dco", "io_uring"],
)
def test_packets_that_take_another_way_are_the_devices_or_unknown(calls, histograms):
    assert explained(calls, 1000, **histograms).lines[0] == "0.05 system calls per packet"
    found = explained(calls, None, **histograms)
    assert "packets" not in found.counts and "unknown" in found.lines[0]


@pytest.mark.parametrize(("timed", "is_kept"), [(2, False), (998, True)], ids=["cbc", "tls-crypt"])
def test_the_times_of_a_few_calls_do_not_stand_for_all(timed, is_kept):
    found = parsed({"payload_calls": 1000}, {"payload_bytes": sized(1000), "call_ns": sized(timed)})
    assert ("call_ns" in found.histograms) == is_kept
    assert len(found.lines) == 1 and f"{timed} of 1,000" in found.lines[0]


def test_times_that_the_probes_own_time_hides_are_one_row():
    def spread(counts):
        return [{"min": low, "max": 2 * low - 1, "count": n} for low, n in counts.items()]

    times, overhead = spread({8: 50, 512: 30, 4096: 20}), spread({256: 10, 512: 80, 8192: 10})
    join_times_below_overhead(
        found := parsed({}, {"call_ns": times, "probe_overhead_ns": overhead})
    )
    rows = [(row.min, row.max, row.count) for row in found.histograms["call_ns"]]
    assert rows == [(0, 1023, 80), (4096, 8191, 20)]


def test_a_probe_that_counts_nothing_says_what_it_does_not_see():
    assert parsed({"on_this_machine": 0}, {}).is_empty
    assert SCRIPTS["drops"].if_empty.endswith("a network card, the path or OpenVPN itself drops")


@pytest.mark.parametrize(
    ("words", "group"), [(["profile"], "build"), (["probe", "waits"], "probe")], ids=str
)
def test_a_missing_package_is_named_and_not_installed(words, group, tmp_path, monkeypatch):
    (tmp_path / "packages.txt").write_text(f"{group} absent-package absent-program\n")
    monkeypatch.setattr(packages, "SCRIPT", shutil.copy(packages.SCRIPT, tmp_path))
    monkeypatch.setattr(packages, "ensure", packages.ensure.__wrapped__)  # without its cache
    monkeypatch.setattr(local, "interactive", lambda *_: pytest.fail("it began to install"))
    said = in_process(*words, "--pid", 1, cwd=tmp_path, check=3).stderr
    assert said.splitlines()[-1].split()[:1] == ["sudo"] and said.endswith(" absent-package\n")
