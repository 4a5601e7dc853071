"""What the Vagrantfile makes of every kind of guest, with KVM too, which no test here can count on
having. The real vagrant-libvirt judges it, and libvirt's schema."""

import shutil
from dataclasses import replace
from itertools import product
from xml.etree import ElementTree

import pytest

from bench.rig import DATA, quiet_session
from lab.controller import local
from lab.guests import libvirt, spec
from lab.guests.image import Image
from lab.runners.vagrant import VagrantRunner
from lab.setup import packages
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import BOARDS, EVERYWHERE
from scenarios.parse import parse_scenario

pytestmark = [pytest.mark.guests, pytest.mark.usefixtures("lab")]

# The x86 models differ only in a word that libvirt does not read. It knows just the first of these.
MODELS = {"x86_64": ["kvm64", "Haswell-v4", "max"], "aarch64": ["max"], "armv7": ["max"]}


def every_kind_of_guest(monkeypatch):
    for arch, clock, kvm in product(PLATFORMS, ("real", "instructions"), (False, True)):
        monkeypatch.setattr(spec, "host_arch", lambda arch=arch: arch)
        boards = [name for name, board in BOARDS.items() if arch in board.models]
        for cpu in (*EVERYWHERE, *boards, *MODELS[arch]):
            keys = {"runner": "vagrant", "arch": arch, "clock": clock, "cpu": cpu}
            yield spec.guests_for(parse_scenario(keys), lambda kvm=kvm: kvm)["client"]


def test_every_definition_is_valid_and_gives_qemu_its_cpu(monkeypatch, tmp_path):
    packages.ensure("vagrant", "schemas", *(f"qemu-{arch}" for arch in PLATFORMS))
    kinds = dict.fromkeys(every_kind_of_guest(monkeypatch))
    guests = [replace(guest, name=f"guest{n}") for n, guest in enumerate(kinds)]
    assert {guest.cpu_option for guest in guests if guest.kvm} >= {
        "host",
        "host,aes=off,pclmulqdq=off,vaes=off,vpclmulqdq=off",
    }
    monkeypatch.setattr(libvirt, "box_for", lambda image: image.folder / "ovpnlab.box")
    shutil.copy(DATA / "render_domains.rb", tmp_path / "Vagrantfile")
    with quiet_session() as session:
        images = {guest: Image(guest.arch, tmp_path) for guest in guests}
        project = libvirt.Project(VagrantRunner(session).network, images)
        project.env |= {"VAGRANT_HOME": str(tmp_path), "OVPNLAB_DOMAINS": str(tmp_path)}
        done = project.vagrant("validate", seconds=600)
    assert done.code == 0, done.stderr

    files = [tmp_path / f"{guest.name}.xml" for guest in guests]
    for guest, file in zip(guests, files, strict=True):
        domain = ElementTree.parse(file).getroot()
        assert domain.get("type") == ("kvm" if guest.kvm else "qemu")
        assert (domain.find("cpu").get("mode") == "host-passthrough") is guest.kvm
        words = [arg.get("value") for arg in domain.iterfind("{*}commandline/{*}arg")]
        assert words[words.index("-cpu") + 1] == guest.cpu_option
    schema = "/usr/share/libvirt/schemas/domain.rng"
    local.require("validate the domains", ["xmllint", "--noout", "--relaxng", schema, *files])
