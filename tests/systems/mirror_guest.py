"""An emulated guest that runs this machine's own programs, on a kernel of its own."""

from contextlib import ExitStack, contextmanager

from lab.guests import image, qemu
from lab.guests.spec import GuestSpec
from lab.runners.qemu import QemuRunner
from scenarios.tunnels import TunnelRow

_SHARING = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
# In the guest, this puts this machine's files at /tmp/root. All changes stay in the guest's memory.
MOUNT_THIS_MACHINE = """
cd /tmp
mkdir host changes work root
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host host
mount -t overlay -o lowerdir=host,upperdir=changes,workdir=work overlay root
"""


@contextmanager
def mirror_guest(session, monkeypatch, cpu, modules=()):
    extra = TunnelRow("", features=(), modules=("9pnet_virtio", "9p", "overlay", *modules))
    monkeypatch.setattr(image, "TUNNELS", {**image.TUNNELS, "mirror": extra})
    monkeypatch.setattr(qemu, "MEMORY_MIB", 5120)
    plain = qemu.command
    monkeypatch.setattr(qemu, "command", lambda *given: [*plain(*given), "-virtfs", _SHARING])
    with ExitStack() as stack:
        (machine,) = QemuRunner(session).boot({GuestSpec("both", "x86_64", cpu): stack})
        yield machine
