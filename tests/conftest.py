import os
import subprocess

import pytest
from hypothesis import settings

from bench.rig import ROOT
from lab import local
from tests.rig import ovpnlab

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = (
            "failed",
            f"A test may not skip in CI: {report.longrepr[2]}",
        )
    return report


@pytest.fixture(scope="session")
def lab():
    """For tests that start tunnels."""
    if os.geteuid() and subprocess.run(["sh", "-c", "sudo -n true"], timeout=30).returncode:
        pytest.skip("needs root, or sudo without a password")
    done = ovpnlab("doctor", check=False)
    if done.returncode:
        pytest.skip(f"this machine cannot run tunnels:\n{done.stdout}")


@pytest.fixture(scope="session")
def root(lab):
    """For tests that make namespaces of their own, or signal the lab's processes."""
    if os.geteuid():
        pytest.skip("needs root itself, not only sudo")


@pytest.fixture(scope="session")
def needs():
    def find(program):
        own = ROOT / ".venv/tools/bin" / program
        return str(own) if own.exists() else local.which(program) or pytest.skip(f"needs {program}")

    return find
