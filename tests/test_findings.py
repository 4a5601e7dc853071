"""What a report says of many results."""

import shutil

import pytest

from bench.rig import DATA
from bench.synthetic import result_like, save
from tests.rig import document_in_process


def around(speed, **keys):
    return result_like([speed - 1, speed, speed + 1], **keys)


def findings_of(folder, results=()):
    for number, result in enumerate(results):
        save(folder / f"in/{number:02}", result)
    return document_in_process("report", folder / "in", out=folder / "out")["findings"]


def ratios_in(findings):
    return [sentence for sentence in findings if " against " in sentence]


def test_a_clear_finding_is_not_crowded_out_by_undecided_ones(tmp_path):
    results = [around(200 if streams == 30 else 400, streams=streams) for streams in range(1, 31)]
    found = findings_of(tmp_path, results)
    assert any(sentence.startswith("streams=30 against 1: slower") for sentence in found)


@pytest.mark.parametrize("limited", [0, 1])
def test_a_cell_that_the_lab_held_back_is_in_no_ratio(tmp_path, limited):
    results = [around(200, proto="tcp"), around(400, proto="udp")]
    results[limited]["bottleneck"] = "lab"
    found = findings_of(tmp_path, results)
    assert not ratios_in(found) and "The lab itself was the limit in 1 of 2 cells." in found


def test_cells_keep_their_ratio_when_the_lab_held_back_the_first_of_their_group(tmp_path):
    held_back = around(100, tun_mtu=1400) | {"bottleneck": "lab"}
    results = [held_back, around(200, tun_mtu=4000), around(400, tun_mtu=8000)]
    (ratio,) = ratios_in(findings_of(tmp_path, results))
    assert ratio.startswith("tun_mtu=8000 against 4000: faster, ×2.00")


def test_clients_that_got_their_rate_are_told_by_the_servers_costs(tmp_path):
    shutil.copytree(DATA / "format-1-capacity/steps", tmp_path / "in")
    found = findings_of(tmp_path)
    assert not ratios_in(found) and "unknown" not in " ".join(found)
    assert "Every client got its rate in 3 of 5 cells, so their throughput gets no ratio." in found
    packet = "A packet costs the server from 18,524 ns (clients=16) to 24,484 ns (clients=2)."
    login = "A login costs the server's CPU from 4.18 ms (clients=16) to 5.66 ms (clients=2)."
    assert packet in found and login in found
    assert (tmp_path / "out/report.md").read_text().count("| none |") == 3


def counted(cost, **keys):
    result = around(cost, runner="qemu", clock="instructions", **keys)
    result["instructions_per_byte"], result["throughput_mbps"] = result["throughput_mbps"], None
    for trial in result["trials"]:
        trial["slice"] |= {"instructions_per_byte": trial["slice"]["mbps"]}
    return result


def test_counts_of_instructions_are_not_averaged_with_speeds(tmp_path):
    timed = [around(200, proto="tcp"), around(400, proto="udp")]
    found = findings_of(tmp_path, [*timed, counted(400, proto="tcp"), counted(200, proto="udp")])
    by_time, by_count = ratios_in(found)
    assert by_time.startswith("proto=udp against tcp, with") and "×2.00" in by_time
    assert by_count.startswith("proto=udp against tcp by instructions") and "×2.00" in by_count
