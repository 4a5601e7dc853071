"""Lists the shipped bpftrace scripts. A new `.bt` file here is a new `ovpnlab probe NAME`.

A script takes OpenVPN's PID as $1, whole seconds as $2 (0 for until Ctrl-C) and its libcrypto as
$3. It prints `watching` when it starts. It ends itself, since bpftrace 0.17 can miss a signal, and
then prints `done`, or `exited` if OpenVPN ended first.
Its first comment is its summary. A comment that starts with `Cost:` gives what it costs, and one
that starts with `If empty:` says what it means, and does not mean, when the script counts nothing.
"""

import re
from dataclasses import dataclass
from pathlib import Path

READY, DONE, EXITED = "watching", "done", "exited"


@dataclass(frozen=True)
class Script:
    path: Path

    @property
    def text(self) -> str:
        return self.path.read_text()

    def _comment(self, start: str, otherwise: str = "unknown") -> str:
        """Returns the rest of the first comment that begins with `start`, joined with the indented
        lines that continue it."""
        found = re.search(rf"(?m)^// {start}(.*(?:\n//   .*)*)", self.text)
        return found[1].replace("\n//   ", " ") if found else otherwise

    @property
    def summary(self) -> str:
        return self._comment("")

    @property
    def cost(self) -> str:
        return self._comment("Cost: ")

    @property
    def if_empty(self) -> str:
        return self._comment("If empty: ", "The script saw none of the events that it watches")

    @property
    def uses_uprobes(self) -> bool:
        return "\nuprobe:" in self.text

    @property
    def tracepoints(self) -> dict[str, list[str]]:
        """Returns the script's tracepoints as `group/event`, each with the fields that its clause
        reads. Tracepoints that are given with a wildcard are left out."""
        return {
            f"{group}/{event}": sorted(set(re.findall(r"args->(\w+)", clause)))
            for clause in self.text.split("\n\n")
            for group, event in re.findall(r"tracepoint:(\w+):(\w+)[ ,]", clause)
        }


SCRIPTS = {path.stem: Script(path) for path in sorted(Path(__file__).parent.glob("*.bt"))}
