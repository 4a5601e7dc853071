from xml.etree import ElementTree

from lab.commands.nightly import Job, lanes_of
from tests.rig import document, script

# A static key needs no time to settle. Large packets let software crypto cost 60% of the speed;
# at the usual size it costs 40%, and so can a shared machine's neighbours.
SHORT_NIGHT = """
[base]
cipher = "AES-256-CBC"
keying = "static"
tun_mtu = 30000
link_mtu = 31000
openvpn_option = ["mssfix 0", "sndbuf 2000000", "rcvbuf 2000000"]
duration = 0.3
repeats = 4
"""


def test_jobs_that_share_a_machine_take_turns():
    jobs = [Job(name, frozenset(name), []) for name in ("a", "bs", "c", "dt", "st")]
    assert [[job.name for job in lane] for lane in lanes_of(jobs)] == [
        ["a"],
        ["c"],
        ["bs", "dt", "st"],
    ]


def test_a_real_slowdown_is_found_and_laid_to_crypto(lab, tmp_path):
    (study := tmp_path / "study.toml").write_text(f'{SHORT_NIGHT}openvpn = "{tmp_path}/openvpn"')
    script(tmp_path / "openvpn", 'exec openvpn "$@"')
    for _ in range(6):
        document("nightly", study, out=tmp_path / "nights")
    script(tmp_path / "openvpn", 'OPENSSL_ia32cap=0:0 OPENSSL_armcap=0 exec openvpn "$@"')
    for _ in range(2):
        document("nightly", study, out=tmp_path / "nights", check=False)
    last = document("nightly", study, out=tmp_path / "nights", check=4)
    (change,) = last["history"]["changes"]
    assert change["category"] == "crypto" and change["ratio"]["high"] < 0.9
    junit = ElementTree.parse(tmp_path / "nights/junit.xml")
    assert change["id"] in junit.find(".//failure").text


def test_a_time_limit_ends_the_night_with_what_it_has(lab, tmp_path):
    (study := tmp_path / "study.toml").write_text("[base]\nduration = 0.5\nrepeats = 1000")
    (runner,) = document("nightly", study, "--budget", 7, out=tmp_path / "nights")["runners"]
    assert [cell["status"] for cell in runner["cells"]] == ["ok"]
