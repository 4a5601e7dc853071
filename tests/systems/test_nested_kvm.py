"""The KVM path, on a machine that has no KVM: QEMU emulates an AMD CPU with its virtualisation,
and the lab runs inside that guest, from this machine's own files."""

import json
import sys

import pytest

from bench.rig import quiet_session
from lab.controller.progress import Progress
from lab.guests import image
from lab.runners.vagrant import VagrantRunner
from lab.setup.cache import cache_root
from scenarios.parse import parse_scenario
from tests.systems.mirror_guest import MOUNT_THIS_MACHINE, mirror_guest

pytestmark = pytest.mark.systems

MODULES = (
    *("kvm-amd", "vhost_net"),
    # For the firewall rules that libvirt gives its networks.
    *("nft_compat", "nft_chain_nat", "nft_ct", "nft_reject_ipv4", "nft_reject_ipv6"),
    *("xt_tcpudp", "xt_conntrack", "xt_CHECKSUM", "ipt_REJECT", "ip6t_REJECT"),
)
# No XSAVE: the emulator describes it wrongly, and a nested kernel then panics.
CPU = "qemu64,+svm,+npt,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt"
# The lab, with the patience that KVM needs in an emulator. Without KVM it would emulate in there.
PATIENT = """
from lab.guests import libvirt, qemu, spec
from lab.machines import channel, machine
qemu._KVM_SECONDS = qemu.BOOT_SECONDS = libvirt._START_SECONDS = 900
channel.SILENCE_LIMIT_SECONDS = 300
spec.GuestSpec.timeout_scale = 60
machine.Machine.__init__.__defaults__ = (20, None)
spec.GuestSpec.is_emulated = machine.Machine.is_emulated = True

from bench.rig import quiet_session
from lab.runners.qemu import QemuRunner
with quiet_session() as session:
    assert QemuRunner(session).has_kvm()

from lab.cli.main import main
main()
"""
ENTER = f"""{MOUNT_THIS_MACHINE}
for folder in proc sys dev; do mount --rbind /$folder root/$folder; done
mount -t tmpfs run root/run
exec busybox chroot root "$@"
"""


@pytest.fixture
def hypervisor(root, monkeypatch):
    with quiet_session() as session:
        session.lock = lambda _: None  # nothing here depends on this machine's clock
        VagrantRunner(session).check(parse_scenario({"runner": "vagrant", "arch": "x86_64"}))
        image.box_for(image.image_for("x86_64", Progress(quiet=True)))
        with mirror_guest(session, monkeypatch, CPU, MODULES) as machine:
            yield machine


def test_vagrant_on_kvm_passes_the_cpu_through_with_and_without_aes(hypervisor):
    flags = "--runner=vagrant", "--client-cpu=noaes", "--trace=off", "--duration=3", "--repeats=1"
    lab = [sys.executable, "-c", PATIENT, "run", *flags, "--json", "--out=/run/result"]
    env = {"XDG_CACHE_HOME": str(cache_root().parent)}
    done = hypervisor.attempt(["unshare", "-m", "sh", "-ec", ENTER, "sh", *lab], 400, env=env)
    assert done.code == 0, done.stderr
    client, server = json.loads(done.stdout)["ends"].values()
    for end in (client, server):
        assert (end["guest"]["accelerator"], end["guest"]["cpu_model"]) == ("kvm", "host")
        assert end["machine"]["cpu_model"] == end["guest"]["host"]["cpu_model"]
    assert (client["aes_hardware"], server["aes_hardware"]) == (False, True)
    assert client["cpu_mask"] == "cpu"
