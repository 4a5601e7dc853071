"""Makes real handshakes with nginx and OpenVPN, over the loopback of a private namespace.

A policy is the config lines by which a server chooses a cipher. A mask is the environment variables
that hide AES instructions from a crypto library; the client CPU `noaes` has one, and `host` has
none.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

from analysis.formats.negotiation import CLIENT_CPUS, Handshake, Protocol
from lab.errors import MeasurementFailed, Unsupported, quote
from lab.machines import confinement, ports
from lab.machines.channel import wait_until
from lab.machines.facts import machine_facts
from lab.machines.machine import WORKSPACE, Machine, Process
from lab.programs import keys, nginx, openvpn, openvpn_log
from lab.programs.cipher_benchmarks import boringssl_mask
from lab.programs.ip import run_ip
from lab.tunnels import survey

SCRIPTS = Path(__file__).parents[1] / "client_choice"

_PORT = 4433
_TIMEOUT_SECONDS = 20


class HandshakeRig(ExitStack):
    """Finds which cipher a server picks for a client with AES instructions and one without."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self._machine = machine
        self._netns = self.enter_context(machine.netns())
        run_ip(machine, self._netns, "bring the loopback up", "link set lo up")
        if "aes" not in machine_facts(machine).cpu_flags:
            raise Unsupported("This CPU has no AES instructions, so all its clients are alike.")
        # Each client CPU has its environment variables. Those of noaes hide AES from OpenSSL.
        self._masks = dict(zip(CLIENT_CPUS, ({}, survey.checked_mask(machine, False)), strict=True))
        self.logs: dict[str, str] = {}
        self.machine_facts = machine_facts(machine)
        self.software: dict[str, str] = {}  # This holds the version text of each server.

    def _file(self, name: str, data: bytes = b"", mode: int = 0o600) -> str:
        return self.enter_context(self._machine.scratch_file(name, data, mode))

    def _nginx_command(self, program: Path, policy: Sequence[str]) -> list[str]:
        """Writes a config with the policy and a new certificate, and returns the command that runs
        nginx on it. The certificate is RSA only if the policy asks for RSA and not for ECDSA."""
        wanted = re.sub(r"!\w+", "", " ".join(policy))
        certificate, key = keys.self_signed("localhost", "RSA" in wanted and "ECDSA" not in wanted)
        files = self._file("pid"), self._file("cert", certificate), self._file("key", key)
        config = self._file("nginx.conf", nginx.config(_PORT, *files, policy).encode())
        # Debian's build creates its temporary folders under /var/lib, so a private tmpfs covers
        # that.
        script = 'mount -t tmpfs tmp /var/lib; mkdir /var/lib/nginx; exec "$@"'
        private = ["unshare", "--mount", "sh", "-ec", script, "sh", self._machine.push(program)]
        return [*private, "-p", WORKSPACE, "-e", "stderr", "-c", config]

    def refusal(self, program: Path, policy: Sequence[str]) -> str | None:
        """Returns why nginx refuses the config lines in `policy`, or None if it accepts them."""
        done = self._machine.attempt(
            [*self._nginx_command(program, policy), "-t"], netns=self._netns
        )
        return quote(done.stderr.partition("\n")[0]) if done.code else None

    def with_nginx(
        self, server: str, program: Path, name: str, policy: Sequence[str]
    ) -> Iterator[Handshake]:
        """Starts nginx with the policy, and yields a handshake for each TLS version and CPU."""
        machine, masks = self._machine, {cpu: boringssl_mask(e) for cpu, e in self._masks.items()}
        if server not in self.software:
            said = machine.attempt([machine.push(program), "-V"]).stderr
            versions = re.findall(r"(?m)^(?:nginx version: |built with )(.{1,120})", said)
            self.software[server] = f"{server}: {', '.join(versions)}"
        with machine.spawn(self._nginx_command(program, policy), self._netns) as process:
            if not ports.await_listening(process, _PORT, _TIMEOUT_SECONDS):
                raise MeasurementFailed(f"nginx {process.how_it_ended()}:{quote(process.stderr)}")
            for protocol in get_args(Protocol):
                version = protocol.replace("TLSv", "tls")
                command = ["bssl-tool", "client", "-connect", f"127.0.0.1:{_PORT}"]
                command += ["-min-version", version, "-max-version", version]
                for cpu, env in masks.items():
                    said = machine.attempt(command, _TIMEOUT_SECONDS, self._netns, env).stderr
                    self.logs[f"{server}-{name}-{version}-{cpu}.log"] = said.partition("-----")[0]
                    found = re.search(rf"Version: {protocol}\n(?:.*\n)*? *Cipher: (\w+)", said)
                    if not found and "HANDSHAKE_FAILURE" not in said:
                        raise MeasurementFailed(f"The handshake with {server} failed:{quote(said)}")
                    yield Handshake(
                        server=server,
                        policy=name,
                        protocol=protocol,
                        client_cpu=cpu,
                        cipher=found[1] if found else None,
                    )

    def with_openvpn(self, allowed: str, client_choice: bool) -> Iterator[Handshake]:
        """Starts one OpenVPN server, and yields the handshake of each of the two clients.

        Each client orders its ciphers with best-ciphers.sh. With `client_choice`, the server runs
        client-connect.sh, which follows that order.
        """
        machine, policy = self._machine, "client-choice" if client_choice else "fixed"
        secret_files = keys.for_tunnel("tls")
        hook, best = (
            self._file(name, (SCRIPTS / name).read_bytes(), 0o700)
            for name in ("client-connect.sh", "best-ciphers.sh")
        )
        shared = ["dev tun", "ifconfig-noexec", "verb 4"]
        build = openvpn.build_on(machine, "openvpn")
        self.software["openvpn"] = f"openvpn: {build.version}, {build.crypto_library}"
        if build.has_dco:
            shared.append("disable-dco")

        with ExitStack() as stack:

            def file(name: str, data: bytes) -> str:
                return stack.enter_context(confinement.openvpn_file(machine, name, data))

            def start(role: str, lines: list[str], env: Mapping[str, str]) -> Process:
                own = secret_files["server" if role == "server" else "client"]
                lines += [f"{name} {file(name, data)}" for name, data in own.items()]
                config = file("conf", "\n".join([*shared, *lines]).encode())
                return stack.enter_context(
                    machine.spawn(["openvpn", "--config", config], self._netns, env=env)
                )

            lines = ["local 127.0.0.1", "topology subnet", "server 198.19.0.0 255.255.255.0"]
            lines += ["dh none", "duplicate-cn", f"data-ciphers {allowed}"]
            if client_choice:
                lines += ["script-security 2", f'client-connect "{hook} {allowed}"']
            server = start("server", [*lines, "setenv PATH /usr/bin:/bin"], {})
            wait_until(lambda: openvpn_log.LISTENING.search(server.output.stdout), _TIMEOUT_SECONDS)
            dialling = ["client", "nobind", "remote 127.0.0.1"]
            clients = {
                cpu: start("client", [*dialling, machine.attempt([best], env=env).stdout], env)
                for cpu, env in self._masks.items()
            }
            wait_until(
                # `observe` finds something once a client's log shows its cipher.
                lambda: all(p.ended or openvpn_log.observe(p.stdout) for p in clients.values()),
                _TIMEOUT_SECONDS,
            )
            self.logs[f"openvpn-{policy}-server.log"] = server.stdout
            for cpu, client in clients.items():
                self.logs[f"openvpn-{policy}-{cpu}.log"] = client.stdout
                if not (seen := openvpn_log.observe(client.stdout)):
                    raise MeasurementFailed(
                        f"An OpenVPN client got no cipher:{openvpn_log.explain(client.stdout)}\n"
                        f"The server says:{openvpn_log.explain(server.stdout)}"
                        + confinement.refusals(machine, "openvpn")
                    )
                yield Handshake(
                    server="openvpn",
                    policy=policy,
                    protocol=None,
                    client_cpu=cpu,
                    cipher=seen.cipher,
                )
