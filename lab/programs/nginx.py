"""Provides nginx on OpenSSL and on BoringSSL, without installing its package or a service."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab.controller import local
from lab.controller.progress import Progress
from lab.errors import Unsupported
from lab.setup import debian, packages
from lab.setup.cache import cached, digest
from lab.setup.platforms import PLATFORMS
from scenarios.cpus import host_arch

# The script downloads this distribution's nginx package and unpacks the program. It keeps apt's
# package lists in the current folder, so it needs no root.
_FETCH_BINARY = r"""
mkdir -p lists/partial
set -- -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)"
apt-get "$@" update || true
apt-get "$@" download nginx
apt-get "$@" download nginx-core || true
for deb in *.deb; do dpkg-deb -x "$deb" root; done
mv root/usr/sbin/nginx .
rm -r lists root ./*.deb
"""
_DISABLED_MODULES = (
    "rewrite",
    "gzip",
    "auth_basic",
    "proxy",
    "fastcgi",
    "uwsgi",
    "scgi",
    "grpc",
    "ssi",
)


def on_openssl(progress: Progress) -> Path:
    """Returns the installed nginx, or else the distribution's, unpacked into the cache."""
    if installed := local.which("nginx"):
        return Path(installed)

    def make(folder: Path) -> None:
        with progress.step("Unpacking nginx into the cache, once"):
            local.require("fetch nginx", ["sh", "-ec", _FETCH_BINARY], 600, folder)

    return cached("programs", f"nginx-openssl-{digest([Path('/etc/os-release')])}", make) / "nginx"


def on_boringssl(progress: Progress) -> Path:
    """Returns an nginx that is linked with BoringSSL, and builds it on first use."""
    arch = host_arch()
    assert arch
    packages.ensure("build", "boringssl", "nginx")
    libraries = Path("/usr/lib", PLATFORMS[arch].triplet, "android")
    configure = ["./configure", "--with-http_ssl_module", "--without-pcre"]
    configure += [f"--without-http_{module}_module" for module in _DISABLED_MODULES]
    configure += ["--with-cc=clang", "--with-cc-opt=-I/usr/include/android -O0 -g0 -w"]
    configure += [f"--with-ld-opt=-L{libraries} -Wl,-rpath,{libraries}"]

    def make(folder: Path) -> None:
        source = folder / "source"
        with progress.step("Building nginx against BoringSSL, once"):
            debian.unpack(folder / "root", arch, ["base-files"], debian.fetching_source("nginx"))
            local.require("configure nginx", configure, 600, source)
            build = ["make", f"-j{os.cpu_count()}", "-f", "objs/Makefile", "binary"]
            local.require("build nginx", build, 1800, source, {"MAKEFLAGS": ""})
        (source / "objs/nginx").rename(folder / "nginx")
        for spent in (source, folder / "root"):
            shutil.rmtree(spent)

    inputs_digest = digest([*configure, libraries / "libssl.so.0"])
    return cached("programs", f"nginx-boringssl-{inputs_digest}", make) / "nginx"


def library_of(program: Path) -> str:
    """Returns "BoringSSL" or "OpenSSL", according to `nginx -V`."""
    said = local.attempt([program, "-V"]).stderr
    if not (found := re.search(r"(?m)^built with (?:.*(BoringSSL)|OpenSSL)", said)):
        raise Unsupported(f"{program} does not answer as an nginx with TLS does. Give another.")
    return found[1] or "OpenSSL"


def config(port: int, pid_file: str, certificate: str, key: str, policy: Sequence[str]) -> str:
    """Returns a config for one nginx process in the foreground, with TLS on loopback. `policy` has
    the lines that choose the ciphers."""
    lines = ["daemon off;", "master_process off;", "user root;", f"pid {pid_file};"]
    lines += [
        "error_log stderr;",
        "events {}",
        "http {",
        "access_log off;",
        "client_body_temp_path .;",
    ]
    lines += ["server {", f"listen 127.0.0.1:{port} ssl;", "ssl_protocols TLSv1.2 TLSv1.3;"]
    lines += [f"ssl_certificate {certificate};", f"ssl_certificate_key {key};", *policy, "}}"]
    return "\n".join(lines)
