"""Runs a private libvirtd, and gives the Vagrantfile the settings that it needs to use it.

A guest's trunk is the interface that carries the tunnels between two guests.
"""

import json
import uuid
from pathlib import Path

from lab.controller import local
from lab.controller.suspension import awake_seconds
from lab.errors import Unsupported, quote
from lab.guests.image import Image, box_for
from lab.guests.network import GuestNetwork, trunk_mac
from lab.guests.qemu import up_to_panic
from lab.guests.spec import ICOUNT_SHIFT, MEMORY_MIB, TRUNK_MTU, GuestSpec
from lab.machines.machine import WORKSPACE
from lab.setup.platforms import PLATFORMS

_START_SECONDS = 60

# The supervisor has a mount namespace of its own, so these mounts hide the user's libvirt from
# the lab and the lab's from the user.
_START = """
for folder in /etc/libvirt /run/libvirt /var/lib/libvirt /var/log/libvirt /var/cache/libvirt; do
    mkdir -p $folder
    mount -t tmpfs -o mode=700 ovpnlab $folder
done
mkdir /var/lib/libvirt/images
echo 'auth_unix_rw = "none"' >/etc/libvirt/libvirtd.conf
cat >/etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
dynamic_ownership = 0
remember_owner = 0
max_core = 0
END
# Debian's build looks its own user up before it reads that file.
for table in passwd group; do
    { cat /etc/$table; sed -n s/^root:/libvirt-qemu:/p /etc/$table; } >/etc/libvirt/$table
    mount --bind /etc/libvirt/$table /etc/$table
done
exec libvirtd --pid-file /run/libvirt/libvirtd.pid
"""

_ENVIRONMENT = {
    "HOME": WORKSPACE,
    "TMPDIR": WORKSPACE,
    "LC_ALL": "C.UTF-8",
    "DBUS_SYSTEM_BUS_ADDRESS": "unix:path=/nonexistent",
    "VAGRANT_CHECKPOINT_DISABLE": "1",
    "VAGRANT_DEFAULT_PROVIDER": "libvirt",
}


def _vagrant_folder() -> Path:
    """Returns the Vagrantfile's folder. A wheel has it inside the package, and a checkout beside
    it."""
    package = Path(__file__).parents[1]
    return next(f for f in (package / "vagrant", package.parent / "vagrant") if f.is_dir())


def start(network: GuestNetwork) -> None:
    """Starts libvirtd in the guests' network, and waits until it answers."""
    daemon = network.enter_context(
        network.host.spawn(["sh", "-ec", _START], network.netns, env=_ENVIRONMENT)
    )
    deadline = awake_seconds() + _START_SECONDS
    while not (
        network.host.text("/run/libvirt/libvirtd.pid") == str(daemon.pid)
        and virsh(network, "uri").strip()
    ):
        if daemon.wait(0.1) or awake_seconds() > deadline:
            raise Unsupported(f"The lab's libvirtd {daemon.how_it_ended()}:{quote(daemon.stderr)}")


def virsh(network: GuestNetwork, *words: str) -> str:
    command = ["virsh", "-qc", "qemu:///system", *words]
    return network.host.attempt(command, _START_SECONDS, network.netns, _ENVIRONMENT).stdout


class Project:
    """A Vagrant project with one or more guests."""

    def __init__(self, network: GuestNetwork, images: dict[GuestSpec, Image]) -> None:
        """Prepares the environment in which `vagrant` finds these guests. A prefix keeps their
        names apart from other projects'."""
        self._network = network
        self.prefix = f"ovpnlab-{next(network.numbers)}-"
        self.env = {
            **_ENVIRONMENT,
            "VAGRANT_CWD": str(_vagrant_folder()),
            "VAGRANT_DOTFILE_PATH": f"{WORKSPACE}/{self.prefix}state",
            "OVPNLAB_GUESTS": json.dumps(
                [self._guest_settings(*guest) for guest in images.items()]
            ),
        }

    def _console_path(self, spec: GuestSpec) -> str:
        return f"{WORKSPACE}/{self.prefix}{spec.name}.log"

    def console(self, spec: GuestSpec) -> str:
        return up_to_panic(self._network.host.text(self._console_path(spec)))

    def _guest_settings(self, spec: GuestSpec, image: Image) -> dict[str, object]:
        """Returns one guest's settings, which the Vagrantfile reads from OVPNLAB_GUESTS."""
        network, platform, box = self._network, PLATFORMS[spec.arch], box_for(image)
        return {
            "name": spec.name,
            "prefix": self.prefix,
            "uuid": str(uuid.uuid4()),
            "box": f"ovpnlab-{box.parent.name}",
            "box_url": str(box),
            "key_file": network.key_file,
            "kvm": spec.kvm,
            "arch": platform.libvirt,
            "machine": platform.machine,
            "memory_mib": MEMORY_MIB,
            "cores": network.cores_of(spec),
            "model": spec.model,
            "cpu_option": spec.cpu_option,
            "icount_shift": ICOUNT_SHIFT if spec.counts_instructions else None,
            "kernel": str(image.folder / "kernel"),
            "initrd": str(image.folder / "initrd"),
            "kernel_arguments": spec.kernel_arguments(network.public_key),
            "console": self._console_path(spec),
            "trunk_mtu": TRUNK_MTU,
            "trunk_mac": trunk_mac(next(network.numbers)),
        }

    def vagrant(self, *words: str, seconds: float) -> local.Completed:
        return self._network.host.attempt(
            ["vagrant", *words], seconds, self._network.netns, self.env
        )
