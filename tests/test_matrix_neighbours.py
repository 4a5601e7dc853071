"""Beside busy neighbours `matrix` and `nightly` give the quiet machine's answer, or none."""

import csv
import re
from xml.etree import ElementTree

import pytest

from tests.rig import document, load, ovpnlab
from tests.test_neighbours import IN_BURSTS, STEADY, neighbours

pytestmark = pytest.mark.usefixtures("root")

BASE = '[base]\ncipher = "none"\nkeying = "static"\nduration = 0.7\nrepeats = 1\ntrace = "off"\n'


def test_a_matrix_measures_again_and_then_gives_lower_bounds_and_no_effect(tmp_path):
    (study := tmp_path / "study.toml").write_text(f"{BASE}[axes]\ntun_mtu = [1400, 700]")
    with neighbours(IN_BURSTS):
        said = ovpnlab("matrix", study, "--out", out := tmp_path / "out").stdout
    report = load(out / "report.json")
    assert [(cell["is_lower_bound"], cell["trials"]) for cell in report["cells"]] == [(True, 3)] * 2
    assert report["effects"] == [] and len(re.findall(r"tun_mtu=\d+ +at least", said)) == 2
    rows = csv.DictReader((out / "report.csv").read_text().splitlines())
    assert [row["median"][:8] for row in rows] == ["at least"] * 2


def test_a_disturbed_night_is_no_point_and_no_all_clear(tmp_path):
    (study := tmp_path / "study.toml").write_text(BASE)
    with neighbours(STEADY):
        night = document("nightly", study, out=tmp_path / "nights", check=1)
    history = night["history"]
    assert history["series"] == 0 and [each["cause"] for each in history["failing"]] == [
        "disturbed"
    ]
    cases = list(ElementTree.parse(tmp_path / "nights/junit.xml").iter("testcase"))
    assert [mark.tag for case in cases for mark in case] == ["skipped", "skipped", "error"]
