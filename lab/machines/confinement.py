"""Keeps the lab's files where AppArmor allows them, and reports what a security policy denied.

Ubuntu's profiles let OpenVPN and `wg` open files in a few folders only. The lab mounts a tmpfs on
each of those, which only its supervisor's children see. The programs stay confined, and no policy
changes.

The workspace is the supervisor's own tmpfs, where the lab's files go otherwise.
"""

import re
from contextlib import AbstractContextManager
from functools import cache

from lab.errors import quote
from lab.machines.machine import WORKSPACE, Machine

OPENVPN_READS = "/etc/openvpn"
OPENVPN_WRITES = "/run/openvpn"  # only for files whose names end in .pid or .status
WIREGUARD = "/etc/wireguard"

# A package's folder under /run is created at boot, so it is missing if the package was installed
# since.
_MOUNT = """
case $1 in /run/*) mkdir -p "$1" ;; esac
mount -t tmpfs -o mode=700,nosuid,nodev ovpnlab "$1"
"""
# Denials go to the kernel's log, or to the audit log if auditd runs.
_LOGS = "dmesg | tail -n 2000; tail -n 2000 /var/log/audit/audit.log"
_REFUSAL = re.compile(r'audit\((\d{1,12})\.\d+:\d+\): (apparmor="DENIED".*|avc: +denied.*)')
_RECENT_SECONDS = 120
_MOST_QUOTED = 3


@cache
def folder(machine: Machine, allowed: str) -> str:
    """Returns a private folder for files that an AppArmor profile allows only in `allowed`.

    That is a new tmpfs on `allowed`, or the workspace if AppArmor is off or the mount fails.
    """
    if machine.text("/sys/module/apparmor/parameters/enabled") != "Y":
        return WORKSPACE
    return WORKSPACE if machine.attempt(["sh", "-ec", _MOUNT, "sh", allowed]).code else allowed


def openvpn_file(machine: Machine, name: str, data: bytes = b"") -> AbstractContextManager[str]:
    """Creates a temporary file in a folder where AppArmor lets OpenVPN use it."""
    allowed = OPENVPN_WRITES if name.endswith((".pid", ".status")) else OPENVPN_READS
    return machine.scratch_file(name, data, folder=folder(machine, allowed))


def describe_refusals(log: str, program: str, since: float) -> str:
    """Returns lines for an error message about the program's denials in `log`, or "" if none.

    Denials before `since`, a Unix time in seconds, are ignored.
    """
    records = [
        record
        for at, record in _REFUSAL.findall(log)
        if int(at) >= since and f'comm="{program}"' in record and "permissive=1" not in record
    ]
    if not records:
        return ""
    telling = r"\b(?:operation|name|capname|family|denied_mask|tclass)=\S+|\{[^}]*\}"
    lines = dict.fromkeys(" ".join(re.findall(telling, record)) for record in records)
    evidence = quote("\n".join(lines), _MOST_QUOTED)
    if not (profile := re.search(r'\bprofile="([\w./-]+)"', records[-1])):
        return (
            f"\nSELinux refused {program}:{evidence}\n"
            "`sudo ausearch -m avc -ts recent | audit2why` says which rule would allow it."
        )
    local_file = profile[1].partition("//")[0].strip("/").replace("/", ".")
    return (
        f"\nAppArmor's profile {profile[1]} refused {program}:{evidence}\n"
        f"The lab changes no policy. Allow that in /etc/apparmor.d/local/{local_file} and reload "
        "the profile, or use --runner qemu."
    )


def refusals(machine: Machine, program: str) -> str:
    """Returns lines for an error message about what AppArmor or SELinux just denied a program."""
    log = machine.attempt(["sh", "-c", _LOGS]).stdout
    return describe_refusals(log, program, machine.calendar_seconds() - _RECENT_SECONDS)
