"""The time and memory that the lab takes beyond the traffic itself."""

import time
from collections.abc import Iterator

from bench.figure import Figure
from bench.rig import flowing, ovpnlab, quiet_session
from lab.measuring import sampling
from lab.measuring import window as slices
from scenarios.scenario import ROLES, Scenario


def wall_time() -> Iterator[Figure]:
    ovpnlab("run --repeats 1 --duration 0.2")  # builds the lab's programs, if need be
    start = time.monotonic()
    result = ovpnlab("run")
    measured = sum(trial["slice"]["seconds"] for trial in result["trials"])
    ratio = (time.monotonic() - start) / measured
    yield Figure("a default run's wall time / its measured traffic", ratio, at_most=1.8)


def analysis_cost() -> Iterator[Figure]:
    for seconds in (Scenario.duration, 10 * Scenario.duration):
        sampling.forget_binaries()  # reading them is part of a first analysis
        with quiet_session() as session, flowing(session) as traffic:
            machine = session.this_machine()
            start_ns = machine.now_ns() + 3 * 10**8
            subjects = [slices.subject(traffic, role) for role in ROLES]
            with sampling.Capture(
                machine, subjects, start_ns, start_ns + int(seconds * 1e9)
            ) as capture:
                capture.process.wait(seconds + 20)
                traffic.halt()
                start = time.monotonic()
                counts = capture.finish()["client"].counts
                took = time.monotonic() - start
        yield Figure(f"analysis / capture, at {seconds:g} s", took / seconds, at_most=0.2)
        megabytes = counts.sampler_peak_bytes / 1e6
        yield Figure(f"the sampler's peak MB, at {seconds:g} s", megabytes, at_most=32)
