"""The choice of cores, on what guests of other shapes said of theirs (bench/shaped_guests.py)."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.formats import store
from analysis.formats.result import Result
from analysis.judgements.result.core_cautions import about_cores
from bench.rig import DATA
from bench.synthetic import STORED
from lab.machines.core_choice import explain, in_order, model_of
from lab.machines.cpu_layout import MOST_CORES, Core, CpuLayout, parse_layout, parse_list
from lab.topology import cores

CPU = "/sys/devices/system/cpu"


def listing(name):
    return (DATA / "recorded" / "cores" / f"{name}.txt").read_text()


def layout(name):
    return parse_layout(listing(name))


def without(text, pattern):
    return re.sub(rf"(?m)^.*(?:{pattern}).*\n", "", text)


def places(found):
    """The client's and the server's tunnel, and then their iperf3s."""
    client, server = cores.for_both_ends(in_order(found)).values()
    return client.tunnel, server.tunnel, client.traffic, server.traffic


def test_on_four_cores_no_tunnel_gets_the_one_that_takes_the_cards_interrupts():
    found = layout("four-cores")
    assert found.interrupt_cores == (0,) and places(found) == (1, 2, 3, 0)
    alone = cores.for_one_end(in_order(found, 1))
    assert (alone.tunnel, alone.traffic, alone.spare) == (1, 2, 3)
    assert explain(found, 1).reasons == ["the network's interrupts go elsewhere, to core 0"]
    assert explain(found, 0).reasons == ["it takes interrupts of control"]


def test_the_choice_follows_where_the_interrupts_go_now_and_not_where_most_went():
    assert in_order(layout("card-on-core-1"), 1) == [2, 3, 0, 1]


def test_where_the_kernel_names_no_core_the_counts_decide():
    assert parse_layout(without(listing("card-on-core-1"), "affinity")).interrupt_cores == (0,)


@pytest.mark.parametrize(
    ("device", "users", "taken"),
    [
        ("platform/scb/fd580000.ethernet", "GICv2 189 Level eth0", True),
        ("platform/soc/3f980000.usb/usb1/1-1/1-1.1:1.0", "64 Edge dwc_otg, dwc_otg_hcd:usb1", True),
        ("pci0000:3a/0000:3b:00.0", "IR-PCI-MSI 1-edge mlx5_comp0@pci:0000:3b:00.0", True),
        ("pci0000:00/0000:00:1f.6", "PCI-MSI 2-edge i40e-eth0-TxRx-0", True),
        ("platform/scb/fd580000.ethernet", "GICv2 189 Level veth0, eth01", False),
    ],
)
def test_a_cards_interrupt_is_known_by_any_name_that_drivers_give_it(device, users, taken):
    text = without(listing("four-cores"), "/sys/class/net")
    text += f"/sys/class/net/eth0/device:/sys/devices/{device}\n"
    text += f"/proc/interrupts:299:  0  3  900  0  {users}\n"
    assert parse_layout(text).interrupt_cores == ((2,) if taken else ())


def test_a_card_whose_interrupts_have_other_names_is_known_by_its_bus():
    text = re.sub(r"virtio\d-\w+", "other", listing("card-on-core-1"))
    assert parse_layout(text).interrupt_cores == (1,)


def rk3399():
    """QEMU's cores all have one part number, so the little ones get theirs here."""
    return listing("big-little").replace("0xd08", "0xd03", 4)


def test_big_cores_run_the_tunnel_and_give_the_cpu_its_name():
    assert places(layout("big-little")) == (4, 5, 1, 2)
    for text in (rk3399(), without(rk3399(), "cpu_capacity")):
        found = parse_layout(text)
        assert places(found)[:2] == (4, 5) and model_of(found, [4]) == "Cortex-A72"
        assert model_of(found, range(6)) == "Cortex-A72 and Cortex-A53"
        assert explain(found, 4).reasons[0] == "its kind is the fastest of the machine's 2"


def test_a_lone_fastest_core_runs_a_tunnel_only_where_the_other_end_is_elsewhere():
    found = parse_layout(
        listing("big-little").replace("cpu4/cpu_capacity:1024", "cpu4/cpu_capacity:485")
    )
    assert places(found)[:2] == (1, 2) and in_order(found, 1)[0] == 5


def test_both_ends_get_performance_cores_of_a_hybrid_cpu():
    """QEMU has none. This is two such cores with two threads each, and eight efficiency cores."""
    text = without(listing("72-cores"), r"/online|thread_siblings|/sys/class/net")
    text += f"{CPU}/online:0-11\n/sys/devices/cpu_core/cpus:0-3\n/sys/devices/cpu_atom/cpus:4-11\n"
    for core in range(12):
        threads = f"{core & ~1}-{core | 1}" if core < 4 else core
        top_khz = {0: 4_400_000, 1: 4_700_000}.get(core // 2, 3_300_000)
        text += f"{CPU}/cpu{core}/topology/thread_siblings_list:{threads}\n"
        text += f"{CPU}/cpu{core}/cpufreq/cpuinfo_max_freq:{top_khz}\n"
    for each in (without(text, "cpu_atom|cpu_core"), without(text, "max_freq"), text):
        assert places(parse_layout(each)) == (0, 2, 4, 5)
    assert model_of(parse_layout(text), [2]).endswith("(performance core)")


def test_four_physical_cores_of_one_node_come_first():
    found = layout("two-nodes")
    chosen = [found.cores[number] for number in places(found)]
    assert len({core.threads for core in chosen}) == 4 and len(chosen[0].threads) == 2
    assert len({(core.node, core.package) for core in chosen}) == 1
    assert not any(core.cards for core in chosen[:2])
    spare = found.cores[cores.for_both_ends(in_order(found))["client"].spare]
    assert spare.threads not in [core.threads for core in chosen]


def test_the_node_is_the_cards_unless_the_lab_has_too_few_cores_there():
    found = replace(layout("two-nodes"), card_nodes=frozenset([1]))
    assert min(places(found)) >= 8
    assert "it is on NUMA node 1, as a network card is" in explain(found, 8).reasons
    assert max(places(replace(found, allowed=tuple(range(10))))) < 8


def test_only_online_cores_of_the_cgroup_are_used_and_its_quota_is_known():
    found = layout("cgroup")
    assert in_order(found) == [1, 3, 4] and found.quota_cores == 1.5
    assert 5 in found.cores and 2 not in found.cores


def test_cores_past_64_are_counted_and_usable():
    found = layout("72-cores")
    assert sorted(in_order(found)) == list(range(72))
    assert in_order(replace(found, allowed=(70, 71))) == [70, 71]
    assert len(parse_list("0-99999999," * 1000)) == MOST_CORES


def test_two_cores_keep_their_ends_wherever_the_interrupts_go():
    found = replace(layout("four-cores"), allowed=(0, 1))
    assert places(found) == (0, 1, 0, 1) and in_order(found, 1) == [1, 0]


@st.composite
def layouts(draw):
    found = {}
    for _ in range(draw(st.integers(1, 6))):
        threads = tuple(range(len(found), len(found) + draw(st.integers(1, 2))))
        capacity, cards = draw(st.sampled_from([400, 1024])), draw(st.sampled_from([(), ("eth0",)]))
        for number in threads:
            found[number] = Core(number, "", threads, capacity=capacity, cards=cards)
    return CpuLayout(found, tuple(sorted(draw(st.sets(st.sampled_from(list(found)), min_size=1)))))


@settings(max_examples=60)
@given(layouts())
def test_the_two_ends_get_separate_cores_of_one_kind_wherever_there_are_such(found):
    def suit(one, other):
        return one.threads != other.threads and one.capacity == other.capacity

    order, allowed = in_order(found), [found.cores[number] for number in found.allowed]
    assert tuple(sorted(order)) == found.allowed
    if any(suit(one, other) for one in allowed for other in allowed):
        assert suit(found.cores[order[0]], found.cores[order[1]])


@settings(max_examples=40)
@given(st.integers(0, 10**4), st.text(":-,\n 09²x/", max_size=12), st.integers(0, 400))
def test_a_damaged_listing_still_gives_a_core(place, junk, cut):
    text = listing("cgroup")
    place %= len(text)
    found = parse_layout(text[:place] + junk + text[place + cut :])
    assert explain(found, in_order(found)[0]).reasons


def test_offloaded_traffic_moves_to_the_tunnels_core_and_the_relay_keeps_its_own():
    for order in ([4, 5, 1, 2], [4, 5, 1, 2, 3, 0]):
        before = cores.for_both_ends(order)["client"]
        after = cores.without_traffic_core(before)
        assert (after.tunnel, after.traffic, after.spare) == (4, 4, before.spare)


@pytest.mark.parametrize(
    ("name", "pair", "said"),
    [
        ("four-cores", (1, 2), None),
        ("big-little", (4, 1), "of different kinds"),
        ("two-nodes", (2, 3), "two threads of one physical core"),
        ("two-nodes", (2, 8), "on different NUMA nodes"),
        ("cgroup", (1, 3), "the time of 1.5 cores, and it used nearly all of that on 2"),
    ],
)
def test_a_result_warns_of_cores_that_do_not_suit(name, pair, said):
    result = store.load(STORED / "result.json", Result)
    for end, core in zip(result.known_ends.values(), pair, strict=True):
        end.openvpn_core, end.iperf3_core, end.tunnel_cores = core, core, [core]
        end.core_choice = explain(layout(name), core)
    assert [said in str(each) for each in about_cores(result)] == ([True] if said else [])
