"""Proposes more server processes, and less logging.

A set-up is the user's two configs (`sides`), with the scenario that reproduces them in the lab. A
`Candidate` is one change. Its `edits` alter the user's files, and `by_hand` holds the steps and
warnings that no diff shows. Its `keys` alter the scenario that the lab measures. `only_if` is a
condition that the user must check. `under` holds further scenario keys with which the change is
measured, and `unmeasured` says why the lab cannot measure it.
"""

from collections.abc import Iterator

from scenarios.advice.setup import Candidate, Edit, Setup

_USER_MBPS = 2  # This is a user's assumed average rate, if `client_mbps` is not given.
# One process is assumed to carry this many users, if nothing was measured.
_USERS_PER_PROCESS = 128
# The change is measured with at most this many clients, unless the scenario has several already.
_MOST_ACTIVE_USERS = 8
_CORES_FOR_TWO_SERVERS = 4
# From this `verb` level on, OpenVPN writes the tunnel's secret keys to its log.
_SECRETS_IN_THE_LOG_VERB = 7


def _logging(setup: Setup) -> Iterator[Candidate]:
    """Yields the change to `verb 3`, for each end whose `verb` logs every packet."""
    if noisy := {role: side.verb for role, side in setup.sides.items() if side.logs_each_packet}:
        leaks = max(noisy.values()) >= _SECRETS_IN_THE_LOG_VERB
        yield Candidate(
            "A quieter log",
            f"`verb {max(noisy.values())}` writes to the log for every packet",
            "log",
            edits=dict.fromkeys(noisy, Edit(("verb 3",))),
            security="The log no longer gets the tunnel's keys." if leaks else "No change.",
            unmeasured="its cost depends on where your log goes, so the lab ran without it",
        )


def _processes(setup: Setup) -> Iterator[Candidate]:
    """Yields the change to several server processes, for a server with many users.

    It is proposed if the users need more than one process carries, or if the scenario has several
    clients and there are enough cores to measure two servers. `seen` holds what a first trial
    showed: the number of cores, and the rate that one process would carry on a full core.
    """
    scenario, seen = setup.scenario, setup.seen
    users = setup.users or scenario.clients
    if users < 2 or scenario.servers > 1 or scenario.mode != "server" or scenario.dco == "on":
        return
    each_mbps = scenario.client_mbps or _USER_MBPS
    users_per_process = seen.process_mbps / each_mbps if seen.process_mbps else _USERS_PER_PROCESS
    is_overloaded, has_crowd = users > users_per_process, scenario.clients > 1
    measurable = (seen.core_count or _CORES_FOR_TWO_SERVERS) >= _CORES_FOR_TWO_SERVERS
    if not (is_overloaded or (has_crowd and measurable)):
        return
    fault = f"one process, on one core, serves all {users:,} users"
    if seen.process_mbps:
        fault += f", and at the cost measured here it carries about {seen.process_mbps:,.0f} Mbit/s"
    unmeasured = f"two servers and their clients need {_CORES_FOR_TWO_SERVERS} cores"
    yield Candidate(
        "More server processes",
        fault,
        "processes",
        keys={"servers": 2} if has_crowd or measurable else {},
        edits={"client": Edit(("remote-random",))},
        by_hand=(
            "Run a server for each core, each with its own port and its own part of the addresses, "
            "and give the clients a `remote` line for each.",
            "Each server needs every line that checks a client: the CA, `crl-verify`, the scripts "
            "and client-config-dir. The servers know nothing of each other, so a certificate can "
            "be in use once on each, a fixed `ifconfig-push` address fits only one of them, and "
            "`client-to-client` joins only the clients of one. `max-clients` holds for each.",
            f"`ovpnlab capacity --users {users}` measures what one process carries.",
        ),
        only_if=None if has_crowd and measurable else f"the users take {each_mbps:g} Mbit/s each",
        under={"clients": min(users, _MOST_ACTIVE_USERS)} if measurable and not has_crowd else {},
        unmeasured=None if measurable else unmeasured,
    )


def changes(setup: Setup) -> Iterator[Candidate]:
    yield from _processes(setup)
    yield from _logging(setup)
