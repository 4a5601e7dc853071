"""Parses OpenVPN's log for what it really runs, when it logged in, and what went wrong."""

import re
from datetime import UTC, datetime

from analysis.formats.result import Observed
from lab.errors import quote
from scenarios import ciphers

LISTENING = re.compile(rb"link remote: |Listening for incoming TCP connection")
LOGGED_IN = b"Initialization Sequence Completed"

_CIPHER = re.compile(
    r"(?:Data Channel|Static Key Encryption): [Cc]ipher '([^']+)'(?: initialized|,|$)", re.MULTILINE
)
_DIGEST = re.compile(
    r"(?:Data Channel|Static Key Encryption): Using \d+ bit message hash '([^']+)'"
)
_DEVICE = re.compile(r"(DCO|TUN/TAP) device \S+ opened")
# Matches signs of the epoch packet format. In userspace, OpenVPN logs its epoch keys. With a kernel
# that supports the format, the protocol option shows it.
_EPOCH = re.compile(r"Epoch Data key \d+: |Protocol options: .*\baead-epoch\b")
_KEY_EXCHANGE = re.compile(r"(?:peer temporary key: \d+ bits |key agreement: )(?:EC)?([\w-]{1,40})")
_NO_CIPHER = "'--cipher none' was specified"
KEYED = re.compile(r"Peer Connection Initiated")
_OWN_KEY_LIMIT = re.compile(r"reducing reneg-bytes to (\d{1,6})MB")
_STAMP = r"(?m)^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) us=(\d{1,6}) .*"
_ERROR_LINE = re.compile(
    r"(?i)error|fatal|fail|cannot|can't|unable|bad |not supported|unsupported|exiting"
    r"|SIG[A-Z]+\d?\["
)
# Matches the dump of the options and the warning about `--cipher none`, which explain no failure.
_IRRELEVANT_LINE = re.compile(r"us=\d+ +\S+ = |none' was specified")


def observe(log: str) -> Observed | None:
    """Returns what OpenVPN runs, or None until the log shows its device and data channel keys."""
    named = [name.upper() for name in _CIPHER.findall(log)]
    # With no cipher, some versions log only a warning about the option.
    if not named and _NO_CIPHER in log and KEYED.search(log):
        named = [ciphers.NONE]
    if not named or not (device := _DEVICE.search(log)):
        return None
    digests = _DIGEST.findall(log)
    return Observed(
        cipher=ciphers.NONE if named[-1] == "[NULL-CIPHER]" else named[-1],
        data_path="dco" if device[1] == "DCO" else "userspace",
        auth=digests[-1].upper() if digests else None,
        packet_format="epoch" if _EPOCH.search(log) else "classic",
        key_exchange=next(iter(_KEY_EXCHANGE.findall(log)), None),
    )


def handshakes(log: str) -> int:
    """Counts the TLS handshakes that have ended, of logins and of renegotiations."""
    return log.count("Control Channel: TLS")


def renegotiates_every_mb(log: str) -> int | None:
    """Returns the rekeying limit that OpenVPN sets itself for a small-block cipher, or for none."""
    found = _OWN_KEY_LIMIT.search(log)
    return int(found[1]) if found else None


def replay_window_passed_by(log: str) -> int | None:
    """Returns the largest reordering seen, in packets, if any packet was refused as too old."""
    behind = re.findall(r"PID_ERR large diff \[(\d{1,9})\]", log)
    furthest = re.findall(r"replay-window backtrack occurred \[(\d{1,9})\]", log)
    return max(map(int, behind + furthest)) if behind else None


def _times_of(words: str, log: str) -> list[float]:
    """Returns the Unix times of the log lines that match `words`. The log must be in UTC."""
    try:
        return [
            datetime.fromisoformat(second).replace(tzinfo=UTC).timestamp() + int(micro) / 1e6
            for second, micro in re.findall(f"{_STAMP}(?:{words})", log)
        ]
    except ValueError:
        return []


def last_control_time(log: str) -> float | None:
    times = _times_of("Peer Connection Initiated|PUSH|TLS: ", log)
    return times[-1] if times else None


def login_span(log: str) -> tuple[float, float] | None:
    """Returns when a client first tried to reach its server, and when it had logged in."""
    began = _times_of("link remote:|Attempting to establish", log)
    done = _times_of(LOGGED_IN.decode(), log)
    return (began[0], done[0]) if began and done and began[0] <= done[0] else None


def limited_handshakes(log: str) -> bool:
    """Tells whether the server's --connect-freq-initial limit refused any handshake."""
    return bool(re.search(r"--connect-freq-initial .* rate limit exceeded", log))


def renegotiations(log: str) -> int:
    """Returns how many renegotiations a client's log shows as finished."""
    return max(log.count("Control Channel: TLS") - 1, 0)


def explain(log: str) -> str:
    """Returns the log lines that say what went wrong, or the last lines if none does."""
    lines = [line for line in log.splitlines() if not _IRRELEVANT_LINE.search(line)]
    return quote("\n".join(filter(_ERROR_LINE.search, lines)), 6) or quote("\n".join(lines), 4)
