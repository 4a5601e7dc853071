import json
import os
import subprocess

import pytest
from hypothesis import settings

from bench.rig import ROOT
from lab.controller import local
from lab.machines import lock
from tests.rig import WORKER, ovpnlab

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")


def pytest_configure():
    if WORKER:
        cores, workers = sorted(os.sched_getaffinity(0)), os.environ["PYTEST_XDIST_WORKER_COUNT"]
        os.sched_setaffinity(0, cores[int(WORKER.removeprefix("gw")) :: int(workers)] or cores)
        lock.acquire = lambda *_: 0


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = (
            "failed",
            f"A test may not skip in CI: {report.longrepr[2]}",
        )
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"abilities", "needs"} & set(item.fixturenames):
            item.add_marker("live")
        # These take minutes to set up, so all their tests go to one worker.
        for fixture in {"counted", "confined"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(scope="session")
def abilities():
    """What `doctor` says of this machine, by the name of each check."""
    if os.geteuid() and subprocess.run(["sh", "-c", "sudo -n true"], timeout=30).returncode:
        pytest.skip("needs root, or sudo without a password")
    checks = json.loads(ovpnlab("doctor", "--json", check=False).stdout)["checks"]
    return {check["name"]: check for check in checks}


@pytest.fixture(scope="session")
def able(abilities):
    """Skips a test for the one thing that it needs and that this machine lacks."""

    def require(*names):
        for name in names:
            if abilities[name]["status"] != "yes":
                pytest.skip(f"needs {name}: {abilities[name]['detail']}")

    return require


@pytest.fixture(scope="session")
def lab(able):
    """For tests that start tunnels."""
    able("root", "OpenVPN", "iperf3", "tun devices", "network namespaces")


@pytest.fixture(scope="session")
def sampler(lab, able):
    able("eBPF sampling")


@pytest.fixture(scope="session")
def root(lab):
    """For tests that make namespaces of their own, or signal the lab's processes."""
    if os.geteuid():
        pytest.skip("needs root itself, not only sudo")


@pytest.fixture(scope="session")
def boringssl(lab, needs):
    needs("bssl-tool")


@pytest.fixture(scope="session")
def wireguard_go(lab, needs):
    needs("wireguard-go")


@pytest.fixture(scope="session")
def needs():
    def find(program):
        own = ROOT / ".venv/tools/bin" / program
        return str(own) if own.exists() else local.which(program) or pytest.skip(f"needs {program}")

    return find
