"""Every kind of page fits its screen, and its figures are those of its JSON."""

import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from analysis.wording import number
from tests.browser.reading import (
    button,
    category_figures,
    clipped,
    on_both_screens,
    percentages,
    profiles_of,
    ratio_in_brackets,
    ratio_text,
    rows,
)
from tests.rig import in_process, load

pytestmark = on_both_screens


@pytest.fixture(autouse=True)
def fits_its_screen(page):
    yield
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    assert clipped(page.locator("main")) == []
    assert "`" not in page.locator("main").inner_text()
    bars = page.locator(".stack:visible, .range:visible, .panel:visible")
    assert all(width > 250 for width in bars.evaluate_all("all => all.map(e => e.clientWidth)"))
    for link in page.locator("a:not([download])").evaluate_all("all => all.map(a => a.href)"):
        assert Path(unquote(urlparse(link).path)).is_file()


def check_budget(table, profiles):
    shown = {name: cells for name, *cells, _ in rows(table)}
    for place, p in enumerate(profiles):
        for name, share in ((name, share) for name, share in p["shares"].items() if share):
            cost = f"{p['per_packet'][name]:,.0f} ±{p['per_packet_error'][name]:,.0f}"
            assert shown[name][place] == f"{cost} {share:.1%}"
        for name in (name for name, share in p["crypto_parts"].items() if share):
            cost = f"{p['crypto_per_packet'][name]:,.0f}"
            assert shown[name][place] == f"{cost} {p['crypto_parts'][name]:.1%}"
        assert shown["total"][place] == number(sum(p["per_packet"].values()))
        assert shown["packets per second"][place] == number(p["packets_per_second"])


def budget_bar(p):
    return [f"{p['crypto_share']:.1%} crypto", f"{number(sum(p['per_packet'].values()))} ns"]


def check_cores(root, profiles):
    shown = rows(root.locator(".cores"))
    assert len(shown) >= len(profiles)
    for name, crypto, busy in shown:
        p = profiles[name.split()[0] if len(profiles) > 1 else "process"]
        seconds = p["cores"][name.split()[-1]]
        used = sum(seconds.values()) - seconds["idle"]
        whole = max(p["window_seconds"], used)
        assert crypto == f"{seconds['crypto'] / whole:.1%} crypto"
        assert busy == f"{used / whole:.0%} busy"


def check_functions(section, functions):
    expected = [
        [
            f"{'~' if f['inferred'] else ''}{f['name']} [{f['file']}]",
            f"{f['self_per_packet']:,.0f} {f['self_share']:.1%}",
            f"{f['total_per_packet']:,.0f} {f['total_share']:.1%}",
        ]
        for f in functions
    ]
    assert rows(section) == expected[:15]
    button(section, f"Show all {len(functions)}").click()
    assert rows(section) == expected
    section.locator("select").select_option(label="In openvpn")
    assert rows(section) == [row for row in expected if row[0].endswith("[openvpn]")] != []
    section.locator("select").select_option(label="Category event-wait")
    names = " ".join(row[0] for row in rows(section))
    assert "poll" in names and "sendto" not in names


def check_profiles(root, document):
    profiles = profiles_of(document)
    check_budget(root.locator(".budget"), profiles.values())
    bars = rows(root.locator(".bars").first)
    assert bars == [[role, *budget_bar(p)] for role, p in profiles.items()]
    check_cores(root, profiles)
    for role, p in profiles.items():
        flame = root.locator(f".flame[data-name={role}]")
        assert category_figures(flame) == percentages(p["shares"])
        assert f"{p['samples']:,} samples" in flame.locator(".scope").inner_text()
        if p.get("functions"):
            check_functions(root.locator(f".functions[data-name={role}]"), p["functions"])
    assert "--symbols download" in root.inner_text()


def check_result(root, result):
    figure = result["throughput_mbps"]
    assert root.locator(".headline").inner_text() == f"{number(figure['median'])} Mbit/s"
    assert f"95% interval {number(figure['low'])} to {number(figure['high'])}" in root.inner_text()
    trials = [row[1].split()[0] for row in rows(root.locator(".trials"))]
    assert trials == [number(mbps) for mbps in figure["trials"]]
    check_profiles(root, result)
    assert root.locator("a[href$='.svg']").all_inner_texts() == ["client.svg", "server.svg"]


def test_run(page, show):
    check_result(page.locator("main"), show("run"))
    assert "~ marks a name that the lab inferred" in page.locator("main").inner_text()


def test_an_older_run_shows_all_that_it_has(page, show):
    result = show("older run")
    assert page.locator(".functions, .timeline").count() == 0
    assert page.locator(".plot polyline").count() == len(result["trials"])
    assert "~ marks" not in page.locator("main").inner_text()
    figure = result["throughput_mbps"]
    assert page.locator(".headline").inner_text() == f"{number(figure['median'])} Mbit/s"
    check_profiles(page.locator("main"), result)


def test_profile(page, show):
    check_profiles(page.locator("main"), show("profile"))
    assert page.locator("a[href='profile.svg']").count() == 1


@pytest.mark.parametrize(
    ("kind", "place"), [("compare", "stored/comparison"), ("four arms", "four")]
)
def test_compare(page, show, folder, kind, place):
    found = show(kind)
    key = f"{found['key']}=" if found["key"] else ""
    names = [f"{n}. {key}{arm['value']}" for n, arm in enumerate(found["arms"], 1)]
    ratios = [arm["ratio"] for arm in found["arms"][1:]]
    assert [row[:3] for row in rows(page.locator(".metric-throughput"))[1:]] == [
        [name, arm["verdict"], ratio_text(r) if r["low"] else f"×{r['estimate']:.2f} (no interval)"]
        for name, arm, r in zip(names[1:], found["arms"][1:], ratios, strict=True)
    ]
    medians = [number(arm["throughput_mbps"]["median"]) for arm in found["arms"]]
    assert rows(page.locator(".figures")) == [list(row) for row in zip(names, medians, strict=True)]
    results = [load(folder / place / arm["result"] / "result.json") for arm in found["arms"]]
    for n, role in enumerate(("client", "server")):
        profiles = [profiles_of(result)[role] for result in results]
        check_budget(page.locator(".budget").nth(n), profiles)
        bars = [[name, *budget_bar(p)] for name, p in zip(names, profiles, strict=True)]
        assert rows(page.locator(".bars").nth(n)) == bars
        before, after = (p["per_packet"] for p in profiles[:2])
        pairs = {name: (before.get(name, 0), after.get(name, 0)) for name in before | after}
        changes = {name: f"{a:,.0f} → {b:,.0f}" for name, (a, b) in pairs.items() if a or b}
        assert category_figures(page.locator(".flame").nth(n)) == changes
    shared = " ".join(page.locator(".shared").all_inner_texts())
    assert "keying=tls" in shared and "proto=" not in shared
    assert ("cipher=AES-256-GCM" in shared) is (kind == "compare")


def test_matrix_and_a_cells_details(page, show, folder):
    cells = [cell for cell in show("matrix")["cells"] if cell["status"] == "ok"]
    results = [load(folder / "matrix" / cell["result"] / "result.json") for cell in cells]
    table, charted = rows(page.locator("#cells")), rows(page.locator(".figures"))
    assert len(charted) == len(results) == 3
    for result, row, (_, median) in zip(results, table, charted, strict=False):
        figure, profiles = result["throughput_mbps"], profiles_of(result).values()
        assert median == number(figure["median"])
        assert row[2:6] == [
            f"{median} Mbit/s",
            f"{number(figure['low'])} to {number(figure['high'])}",
            result["bottleneck"],
            ", ".join(f"{p['crypto_share']:.1%}" if p else "unknown" for p in profiles),
        ]
    assert [row[1] for row in rows(page.locator(".bars").last)[-2:]] == ["crypto unknown"] * 2
    button(page, "Details").first.click()
    page.locator("dialog .flame .frame").first.wait_for(state="attached")
    check_result(page.locator("dialog"), results[0])


def test_history_gives_levels_and_a_command_that_works(page, show, folder):
    (change,) = show("history")["changes"]
    assert (change["before"], change["after"]) == pytest.approx((400, 280), rel=0.001)
    said = page.locator(".findings").inner_text()
    assert (
        f"30% slower {ratio_in_brackets(change['ratio'])}" in said
        and "from 400 to 280 Mbit/s" in said
    )
    assert page.locator(".dot").count() == 12 and page.locator(".centre").count() == 2
    _, *words = shlex.split(page.locator(".accepting pre").inner_text())
    in_process(*words, "--out", folder / "accepted")
    shutil.rmtree(folder / "each night/accepted")


def test_advise(page, show):
    advice = show("advise")["advice"]
    shown = [row[1:3] for row in rows(page.locator(".measured"))]
    assert shown == [[each["verdict"], ratio_text(each["ratio"])] for each in advice]


def test_plan(page, show):
    found = show("plan")
    shown = rows(page.locator(".measured"))
    assert [row[2:] for row in shown] == [
        [ratio_text(each[key]) for key in ("ratio", "cpu_ratio", "call_p99_ratio")]
        for each in found["advice"]
    ]
    whole = page.locator(".whole")
    assert ratio_in_brackets(found["promise"]["cpu_ratio"]) in whole.inner_text()
    assert whole.inner_text().count("passed packets") == len(found["proofs"]) > 1
    for kind, key in ((".added", "add"), (".removed", "remove")):
        texts = ["\n".join(each[key]) for each in found["diff"] if each[key]]
        assert whole.locator(kind).all_inner_texts() == texts
    page.evaluate(
        "() => { navigator.clipboard.writeText = async text => { window.copied = text } }"
    )
    button(whole, "Copy").first.click()
    assert page.evaluate("window.copied").splitlines() == found["diff"][0]["add"]


def test_capacity(page, show, folder):
    found = show("capacity")
    steps, limit = found["steps"], found["server_limit_mbps"]
    assert f"about {found['users']} users" in page.locator(".verdict").inner_text()
    assert f"{number(limit['estimate'])} Mbit/s" in page.locator(".findings").first.inner_text()
    assert [[row[n] for n in (0, 1, 3, 5)] for row in rows(page.locator(".steps"))] == [
        [
            *(str(step["clients"]), number(step["throughput_mbps"])),
            *(f"{step['server_busy']:.0%} busy", number(step["call_p99_ms"])),
        ]
        for step in steps
    ]
    for name in ("throughput_mbps", "call_p99_ms", "server_busy"):
        dots = page.locator(f"[data-series={name}] circle")
        heights = dots.evaluate_all(
            "all => all.map(dot => 100 - parseFloat(dot.getAttribute('cy')))"
        )
        scale = heights[-1] / steps[-1][name]
        assert heights == pytest.approx([scale * step[name] for step in steps], abs=0.2)
    results = [load(folder / "capacity" / step["result"] / "result.json") for step in steps]
    profiles = [profiles_of(result)["server"] for result in results]
    check_budget(page.locator(".budget"), profiles)
    shown = [category_figures(flame) for flame in page.locator(".flame").all()]
    assert shown == [percentages(profile["shares"]) for profile in profiles]


def test_many_clients(page, show):
    result = show("many clients")
    flows = sorted(result["flows"], key=lambda flow: flow["mbps"])
    shown = [(row[0], row[3]) for row in rows(page.locator(".flows"))]
    assert shown == [(flow["client"], number(flow["mbps"])) for flow in flows]
    said = page.locator(".findings").first.inner_text()
    assert f"fairness index {number(result['fairness'])}" in said and flows[0]["client"] in said


def test_speed(page, show):
    speed = show("speed")
    assert rows(page.locator("table").first) == [
        [
            *(str(row[key]) for key in ("cpu", "cipher", "operation", "block_bytes")),
            number(row["mb_per_s"]),
            f"{number(row['low'])} to {number(row['high'])}",
            f"{row['share_of_aes']:.0%}",
        ]
        for row in speed["rows"]
    ]
    assert [(row[2].split()[0], row[3]) for row in rows(page.locator("table").nth(1))] == [
        (number(row["throughput_mbps"]), f"×{row['tunnel_ratio']:.2f}")
        for row in speed["predictions"]
    ]


def test_negotiate(page, show):
    handshakes = show("negotiate")["rows"]
    shown = [cipher for row in rows(page.locator("table")) for cipher in row[3:]]
    for cipher, handshake in zip(shown, handshakes, strict=True):
        assert cipher in handshake["cipher"].replace("_", "-")
    gains = [ratio_in_brackets(each["ratio"]) for each in handshakes if each["ratio"]]
    assert gains and gains[-1] in page.locator(".verdict").last.inner_text()
