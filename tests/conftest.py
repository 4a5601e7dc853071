import inspect
import json
import os
import subprocess
import time
import warnings

import pytest
from hypothesis import settings

from bench.rig import ROOT
from lab.controller import local
from lab.machines import lock
from tests.rig import WORKER, ovpnlab, was_disturbed

_SECONDS_TO_CALM_DOWN = 5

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


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a failed live test once more, if the lab itself said that other tasks disturbed it.

    Every command withholds its figures in that case. Any other failure stands, as does a second.
    """
    try:
        return (yield)
    except Exception as error:
        names = inspect.signature(pyfuncitem.obj).parameters
        is_live = pyfuncitem.get_closest_marker("live") and "tmp_path" in names
        if not (is_live and was_disturbed(pyfuncitem.funcargs["tmp_path"])):
            raise
        warnings.warn(
            f"Disturbed by other tasks, and run again after: {error!r:.300}", stacklevel=1
        )
    time.sleep(_SECONDS_TO_CALM_DOWN)
    folder = pyfuncitem.funcargs["tmp_path"]
    (again := folder.with_name(f"{folder.name}-again")).mkdir()
    pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names} | {"tmp_path": again})
    return True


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
        own = ROOT / ".venv/conda/bin" / program
        return str(own) if own.exists() else local.which(program) or pytest.skip(f"needs {program}")

    return find
