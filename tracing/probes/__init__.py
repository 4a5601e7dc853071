"""The shipped bpftrace scripts. A new `.bt` file here is a new `ovpnlab probe NAME`.

A script takes OpenVPN's PID as $1, whole seconds as $2 (0 for until Ctrl-C) and its libcrypto as
$3. It prints `watching` when it starts, and ends itself: bpftrace 0.17 can miss a signal.
Its first comment is its summary, and a comment that starts with `Cost:` gives what it costs.
"""

import re
from dataclasses import dataclass
from pathlib import Path

READY = "watching"


@dataclass(frozen=True)
class Script:
    path: Path

    @property
    def text(self) -> str:
        return self.path.read_text()

    def _comment(self, start: str) -> str:
        found = re.search(rf"(?m)^// {start}(.*)", self.text)
        return found[1] if found else "unknown"

    @property
    def summary(self) -> str:
        return self._comment("")

    @property
    def cost(self) -> str:
        return self._comment("Cost: ")

    @property
    def uses_uprobes(self) -> bool:
        return "\nuprobe:" in self.text

    @property
    def tracepoints(self) -> dict[str, list[str]]:
        """Each one that is named in full, as `group/event`, with the fields that it must have."""
        return {
            f"{group}/{event}": sorted(set(re.findall(r"args->(\w+)", clause)))
            for clause in self.text.split("\n\n")
            for group, event in re.findall(r"tracepoint:(\w+):(\w+)[ ,]", clause)
        }


SCRIPTS = {path.stem: Script(path) for path in sorted(Path(__file__).parent.glob("*.bt"))}
