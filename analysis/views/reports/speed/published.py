"""Loads figures that others published, to show beside the lab's.

docs/ciphers.md has the sources.
"""

import csv
from functools import cache
from pathlib import Path

SOURCES = {
    "modern-crypto-iii": '"OpenVPN and Modern Crypto (Part III)", a blog post of 2021',
    "boringssl-groups": '"Optimize AES and ChaCha20 usage with BoringSSL", a blog post',
    "kvm-cpu-type": "a blog post of 2018 at cubewerk.de, on OpenVPN under Proxmox and KVM",
}


@cache
def figures(source: str) -> list[dict[str, str]]:
    with Path(__file__).with_suffix(".csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["source"] == source]
