"""A distribution's files, entered on this machine's kernel. All changes go to an overlay."""

import os
import shutil
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.rig import ROOT
from lab.controller.local import SYSTEM_PATH
from lab.setup import debian
from lab.setup.cache import cached, digest
from scenarios.cpus import host_arch

USER = "newcomer"
HOME = f"/home/{USER}"

# What a server has before the README's first command.
_INSTALLED = ("systemd-sysv", "sudo", "make", "git", "ca-certificates")
_TRUSTED = "/etc/trusted-by-the-host.pem"  # a mirror may stand behind a proxy of the site's own

# It has its own mounts and processes, and this machine's network, for the mirrors.
_ENTER = """
cd "$2"
mount -t overlay -o "lowerdir=$1,upperdir=changes,workdir=work" userland root
shift 2
cd root
mount -t proc proc proc
mount --rbind /sys sys
mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
mkdir dev/net dev/pts run/lock
mkdir -m 1777 dev/shm
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/std* dev
cp -a /dev/net/tun dev/net
mount -t devpts -o newinstance,ptmxmode=666 pts dev/pts
ln -s pts/ptmx dev/ptmx
cp --remove-destination /etc/resolv.conf /etc/hosts etc
pivot_root . mnt
umount -l /mnt
cd /
"$@"
"""


def debian_root(suite):
    def make(folder):
        debian.unpack(folder / "root", host_arch(), _INSTALLED, suite=suite, variant="minbase")

    return cached("sysroots", f"userland-{suite}-{digest(_INSTALLED)}", make) / "root"


def copy_checkout(target):
    """As a clone would be, with the changes that are not committed yet."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True, timeout=60).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


@dataclass
class Userland:
    base: Path
    folder: Path

    def __post_init__(self):
        for name in ("changes/etc", "work", "root"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(ssl.get_default_verify_paths().cafile, self.changed(_TRUSTED))

    def changed(self, path):
        """Where a file that was written in it lies, on this machine."""
        return self.folder / "changes" / path.lstrip("/")

    def sh(self, script, user=None, check=0, seconds=3600, **env):
        """As root, or as a user in the home folder. Returns both output streams as one."""
        for name, value in os.environ.items():
            if name.endswith("_proxy") or name in ("PIP_INDEX_URL", "OVPNLAB_DEBIAN_MIRROR"):
                env[name] = value
        env |= {"PATH": SYSTEM_PATH, "HOME": "/root", "LANG": "C.UTF-8", "PIP_CERT": _TRUSTED}
        command = ["sh", "-ec", script]
        if user:
            plain_path = "PATH=/usr/local/bin:/usr/bin:/bin"
            command = ["runuser", "-u", user, "--", "env", plain_path, "sh", "-ec", f"cd; {script}"]
        private = ["unshare", "--mount", "--pid", "--kill-child"]
        done = subprocess.run(
            [*private, "sh", "-ec", _ENTER, "sh", self.base, self.folder, *command],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=seconds,
        )
        print(done.stdout)
        assert done.returncode == check, done.stdout[-3000:]
        return done.stdout

    def add_user(self):
        """One who may use sudo, with a clone of the lab in ~/ovpnlab."""
        copy_checkout(self.changed(f"{HOME}/ovpnlab"))
        self.sh(f"""
            command -v make && command -v sudo && command -v git ||
                sh {HOME}/ovpnlab/lab/setup/install-packages.sh +make +sudo +git
            useradd --no-create-home {USER}
            git init -q {HOME}/ovpnlab
            chown -R {USER}: {HOME}
            echo '{USER} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/{USER}
        """)

    def enabled_services(self):
        """All that systemd or SysV init would start at the next boot."""
        found = self.sh("find /etc/systemd /etc/rc?.d -type l ! -name 'K*' 2>/dev/null || true")
        return set(found.split())
