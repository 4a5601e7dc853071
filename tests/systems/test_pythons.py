"""The locked libraries and the lab on each Python that it claims. `make test-systems` runs them."""

import os
import subprocess

import pytest

from lab.controller import local
from tests.systems.userland import copy_checkout

pytestmark = [pytest.mark.systems, pytest.mark.usefixtures("lab")]


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"], ids="python-{}".format)
def test_the_lab_installs_measures_and_decides(version, needs, tmp_path):
    python = f"python{version}"
    if local.attempt([python, "-c", "import ensurepip"]).code:
        create = [needs("micromamba"), "create", "-qy", "-p", tmp_path / "python"]
        local.require(f"fetch {python}", [*create, "-c", "conda-forge", f"python={version}"], 900)
        python = str(tmp_path / "python/bin/python")
    clone = copy_checkout(tmp_path / "clone")

    def run(*command):
        env = {name: value for name, value in os.environ.items() if "MAKE" not in name}
        env["OVPNLAB_PYTHON"] = python
        done = subprocess.run(
            command, cwd=clone, env=env, capture_output=True, text=True, timeout=3600
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout

    assert "encryption took no" in " ".join(
        run("make", "scenario", "DURATION=1", "REPEATS=1").split()
    )
    assert run(".venv/bin/python", "-V").startswith(f"Python {version}.")
    assert " passed" in run("make", "test-fast")
