"""Each recipe that touches authentication, on each series of OpenVPN that it is offered to.

Real clients log in to real servers. One must be admitted, and another must be refused.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from subprocess import check_output

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID as Purpose

from bench.rig import quiet_session
from lab.commands.handshakes import SCRIPTS
from lab.machines.channel import poll_until
from lab.setup.openvpn_releases import released
from lab.topology.link import Link
from lab.topology.namespaces import address_of, veth_pair
from scenarios.advice.logins import INSTALLED_WRAPPER, WRAPPER
from scenarios.advice.setup import diff
from scenarios.configs.versions import KNOWN
from scenarios.scenario import ROLES
from tests.rig import script
from tests.test_recipes import offered

SERIES = "2.5", "2.6", "2.7"
SECONDS = 40
DEFER, TO_TLS = "A deferred login script", "TLS with AES-256-GCM"
ADDRESS = address_of("server", Link())
SERVER = "dev tun\nserver 10.77.0.0 255.255.255.0\ntopology subnet\n"
STATIC = {
    "server": "dev tun\nifconfig 10.77.0.1 10.77.0.2\nsecret k\ncipher AES-256-CBC\n",
    "client": "dev tun\nifconfig 10.77.0.2 10.77.0.1\nsecret k\ncipher AES-256-CBC\n"
    f"remote {ADDRESS}\n",
}
CONSENT = "setenv opt allow-deprecated-insecure-static-crypto\n"
UP = "Initialization Sequence Completed"
ALLOWED = "AES-256-GCM:CHACHA20-POLY1305"

# The client `slow` is held until the others have their answers, which needs a server that goes on.
HOLD = """[ "$common_name" != slow ] || {
    touch "$0.held"
    for _ in $(seq 400); do [ -e "$0.go" ] || sleep 0.1; done
}
"""
# Like a bind to a directory with no password, these let in a client of whom they learn nothing.
CHECKS = {
    "via-file": f'{HOLD}! grep -q wrong "$1"',
    "via-env": f'{HOLD}[ "$password" != wrong ]',
    "connect": f'{HOLD}echo "push \'ping 77\'" >"$1"; [ "$common_name" != bad ]',
    "connect, deferring by itself": f"""echo 2 >"$client_connect_deferred_file"
({HOLD}sleep 0.3; echo "push 'ping 77'" >"$1"
[ "$common_name" != bad ]; echo $((1 - $?)) >"$client_connect_deferred_file") &""",
}
LINES = {
    "via-file": "auth-user-pass-verify /bin/x via-file",
    "via-env": "auth-user-pass-verify /bin/x via-env",
    "connect": "client-connect /bin/x",
    "connect, deferring by itself": "client-connect /bin/x",
}


def certificate(name, purpose=None, issuer=None):
    """Returns a certificate and its key, with the usages that easy-rsa gives."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(name)
    made = (
        x509.CertificateBuilder(
            issuer[0].subject if issuer else subject, subject, key.public_key(), 1 + bool(issuer)
        )
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(2200, 1, 1, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(not issuer, None), critical=True)
    )
    if purpose:
        made = made.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        made = made.add_extension(x509.KeyUsage(True, *[False] * 8), critical=False)
    return made.sign(issuer[1] if issuer else key, hashes.SHA256()), key


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, pem = tmp_path_factory.mktemp("logins"), serialization.Encoding.PEM
    made = {"ca": (authority := certificate("CN=ca"))}
    for name in ("client", "good", "bad", "slow"):
        made[name] = certificate(f"CN={name}", Purpose.CLIENT_AUTH, authority)
    made["server"] = certificate("CN=server", Purpose.SERVER_AUTH, authority)
    made["stranger"] = certificate("CN=client", Purpose.CLIENT_AUTH, certificate("CN=other"))
    for name, (public, key) in made.items():
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (folder / f"{name}.crt").write_bytes(public.public_bytes(pem))
        (folder / f"{name}.key").write_bytes(key.private_bytes(pem, *plain))
        (folder / f"{name}.txt").write_text(f"{name}\n{'wrong' if name == 'bad' else 'right'}\n")
    return folder


@pytest.fixture(scope="module")
def programs(lab):
    with ThreadPoolExecutor() as pool:
        found = dict(zip(SERIES[::2], map(str, pool.map(released, SERIES[::2])), strict=True))
    is_own = b"OpenVPN 2.6." in check_output(["openvpn", "--version"], timeout=30)
    return {**found, "2.6": "openvpn" if is_own else str(released("2.6"))}


class Site:
    """A server and its clients, in two namespaces of their own."""

    def __init__(self, machine, stack, folder):
        self.machine, self.stack, self.folder, self.ends = machine, stack, folder, {}
        self.spaces = stack.enter_context(veth_pair(machine, Link()))

    def start(self, name, program, text):
        text = f"cd {self.folder}\nverb 3\nsetenv opt disable-dco\n{text}"
        config = self.stack.enter_context(self.machine.scratch_file("conf", text.encode()))
        netns = self.spaces["server" if name == "server" else "client"]
        self.ends[name] = self.machine.spawn([program, "--config", config], netns)
        self.stack.callback(self.ends[name].abandon)

    def serve(self, program, lines):
        keys = "ca ca.crt\ncert server.crt\nkey server.key\ndh none\n"
        self.start("server", program, f"{SERVER}{keys}script-security 3\n{lines}")

    def log_in(self, name, program, lines=""):
        text = f"client\ndev null\nifconfig-noexec\nroute-noexec\nnobind\nremote {ADDRESS}\n"
        text += f"ca ca.crt\ncert {name}.crt\nkey {name}.key\nauth-user-pass {name}.txt\n"
        self.start(name, program, text + lines)

    def log(self, name):
        return self.ends[name].stdout

    def answer(self, name):
        if UP in self.log(name):
            return "admitted"
        return "refused" if "AUTH_FAILED" in self.log(name) else None


@pytest.fixture
def new_site(programs, folder):
    with quiet_session() as session, ExitStack() as stack:
        yield lambda: Site(session.this_machine(), stack, folder)


def wait(sites, is_done):
    poll_until(lambda: all(map(is_done, sites.values())), SECONDS, 0.1)
    for case, site in sites.items():
        assert is_done(site), f"{case}:\n" + "\n".join(map(site.log, site.ends))


def deferring_line(folder, series, kind, command):
    """Returns the line that the recipe prints, or None if it is not offered."""
    found = offered(folder, SERVER + LINES[kind], server_version=series).get(DEFER)
    line = found and re.search(r"`([^`]*YOUR-COMMAND[^`]*)`", " ".join(found.by_hand))[1]
    return line and line.replace(INSTALLED_WRAPPER, str(WRAPPER)).replace("YOUR-COMMAND", command)


def test_no_recipe_is_offered_to_a_series_on_which_it_is_not_run(tmp_path):
    for series in {version.series for version in KNOWN} - set(SERIES):
        assert not any(deferring_line(tmp_path, series, kind, "x") for kind in CHECKS)
        found = offered(tmp_path, *STATIC.values(), server_version=series, client_version=series)
        assert found and not [each for each in found.values() if "keying" in each.keys]


def test_a_login_script_still_decides_when_it_is_deferred(programs, new_site, tmp_path):
    sites = {}
    for series in SERIES:
        for number, (kind, check) in enumerate(CHECKS.items()):
            own = script(tmp_path / f"check-{series}-{number}", check)
            if line := deferring_line(tmp_path, series, kind, str(own)):
                sites[series, kind] = site = new_site()
                site.check, site.program = own, programs[series]
                site.serve(site.program, f"tmp-dir {tmp_path}\n{line}")
    assert len(sites) == 10 and ("2.5", "via-file") not in sites
    wait(sites, lambda site: UP in site.log("server"))
    for site in sites.values():
        site.log_in("slow", site.program)
    wait(sites, lambda site: site.check.with_name(f"{site.check.name}.held").exists())
    for site in sites.values():
        site.log_in("good", site.program)
        site.log_in("bad", site.program)
    wait(sites, lambda site: site.answer("good") and site.answer("bad"))
    for case, site in sites.items():
        answers = [site.answer(name) for name in ("good", "bad", "slow")]
        assert answers == ["admitted", "refused", None], case
        assert ("ping 77" in site.log("good")) == ("connect" in case[1]), case
        site.check.with_name(f"{site.check.name}.go").touch()
    wait(sites, lambda site: site.answer("slow") == "admitted")
    assert not list(tmp_path.glob("*_up_*.tmp.*")), "a copy of a password was left behind"


def test_the_hook_for_ciphers_keeps_the_refusal_of_a_chained_script(programs, new_site, tmp_path):
    best, sites = check_output(["sh", SCRIPTS / "best-ciphers.sh"], text=True, timeout=30), {}
    for series in SERIES:
        for number, kind in enumerate(list(CHECKS)[2:]):
            own = script(tmp_path / f"check-{series}-{number}", CHECKS[kind])
            hook = f"/bin/sh {SCRIPTS / 'client-connect.sh'} {ALLOWED} --chain {own}"
            sites[series, kind] = new_site()
            sites[series, kind].serve(
                programs[series], f'data-ciphers {ALLOWED}\nclient-connect "{hook}"'
            )
    wait(sites, lambda site: UP in site.log("server"))
    for (series, _), site in sites.items():
        site.log_in("good", programs[series], "data-ciphers CHACHA20-POLY1305:AES-256-GCM")
        site.log_in("client", programs[series], best)
        site.log_in("bad", programs[series], best)
    names = "good", "client", "bad"
    wait(sites, lambda site: all(map(site.answer, names)))
    for (series, kind), site in sites.items():
        assert list(map(site.answer, names)) == ["admitted", "admitted", "refused"], (series, kind)
        assert ("cipher CHACHA20-POLY1305" in site.log("good")) == (kind == "connect")


def test_tls_in_place_of_a_static_key_admits_only_the_tunnels_client(programs, new_site, tmp_path):
    sites = {}
    for pair in (*zip(SERIES, SERIES, strict=True), ("2.5", "2.7"), ("2.6", "2.5")):
        series = dict(zip(("server", "client"), pair, strict=True))
        versions = {f"{role}_version": series[role] for role in ROLES}
        found = offered(tmp_path, *(CONSENT + text for text in STATIC.values()), **versions)
        texts = {}
        for role in ROLES:
            change = diff(found.setup.sides[role], [found[TO_TLS]])
            gone = {line.line for line in change.removed}
            lines = enumerate((CONSENT + STATIC[role]).splitlines(), 1)
            texts[role] = "\n".join([*(x for n, x in lines if n not in gone), *change.added])
        for who in ("client", "stranger", "server"):
            sites[*pair, who] = site = new_site()
            site.is_wanted = who == "client"
            site.start("server", programs[series["server"]], texts["server"])
            own = re.sub(r"client\.(crt|key)", rf"{who}.\1", texts["client"])
            site.start("client", programs[series["client"]], own)
    wait(sites, lambda site: UP in site.log("server") or "TLS Error" in site.log("server"))
    for case, site in sites.items():
        assert (UP in site.log("server")) == site.is_wanted, case
        assert site.is_wanted or "VERIFY" in site.log("server"), case
