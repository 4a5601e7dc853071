"""Implements `ovpnlab speed`: runs cipher benchmarks, and predicts tunnel throughput from them.

The tools are the benchmarks of OpenSSL and BoringSSL, and per-packet, the lab's own. A bench runs
them on one core, for one value of `cpu`. A job is one run of a tool, and gives a rate for several
cases. A case is a tuple of tool, cpu, cipher, operation and block size, and `Rounds` holds its
rates from the clean and the disturbed runs.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.formats import drafts, store
from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.result import End
from analysis.formats.speed import REFERENCE, Operation, Prediction, Speed, SpeedRow, Tool
from analysis.judgements import prediction
from analysis.judgements.result import clean_trials
from analysis.judgements.speed import Case, Rounds, row_of, set_speeds_relative_to_aes
from analysis.views.model import Report
from analysis.views.reports.speed.speed_report import write_speed
from lab.commands.deferred_failure import DeferredFailure
from lab.commands.run import run_scenario
from lab.controller.interrupts import uninterrupted
from lab.errors import Unsupported
from lab.programs.cipher_benchmarks import BORINGSSL_NAMES, Bench, measures_gcm_differently
from lab.runners.session import Session
from lab.setup import packages
from lab.tunnels import survey
from scenarios.ciphers import default_auth
from scenarios.scenario import Scenario

_USUAL_CIPHERS = (REFERENCE, "CHACHA20-POLY1305")
# Each tool has its default ciphers, and its default block sizes in bytes.
_DEFAULTS: dict[Tool, tuple[Sequence[str], Sequence[int]]] = {
    "openssl": (_USUAL_CIPHERS, [1500]),
    "boringssl": (list(BORINGSSL_NAMES), [16, 1350, 8192]),
    "per-packet": ([*_USUAL_CIPHERS, "AES-256-CBC"], [1500]),
}
_PREDICTION_REPEATS = 7
_DOCUMENT = "speed.json"

Job = tuple[Tool, str, str]  # A job is a tool, a value of the key `cpu` and a cipher.


@dataclass(frozen=True)
class Request:
    scenarios: dict[str, Scenario]  # There is one scenario for each value of `cpu`.
    tools: Sequence[Tool]
    ciphers: Sequence[str]  # If this is empty, each tool runs its default ciphers.
    sizes: Sequence[int]
    repeats: int
    auth: str | None
    # If this is set, a real tunnel is measured too, as the basis of the predictions.
    tunnel: bool


class SpeedRun(ExitStack):
    def __init__(self, session: Session, request: Request, folder: Path) -> None:
        super().__init__()
        self._session, self._request, self._folder = session, request, folder
        self._benches: dict[str, Bench] = {}
        self._ends: dict[str, End] = {}
        self._rates: defaultdict[Case, Rounds] = defaultdict(Rounds)
        self._disturbance = ""  # This describes the latest disturbance.
        self._cautions: list[Caution] = []

    def measure(self, command: str) -> tuple[Speed, Report, DeferredFailure]:
        """Runs the benchmarks, makes the predictions if they were asked for, and saves both."""
        self._command, self._started_at, predictions = command, now(), []
        with DeferredFailure() as deferred:
            self._open_benches()
            self._run_benchmarks()
            if self._request.tunnel:
                predictions = self._predict()
        speed = self._document(deferred, predictions)
        with uninterrupted():
            report = write_speed(self._folder, speed)
            drafts.finish(self._folder / _DOCUMENT, speed)
        return speed, report, deferred

    def _document(self, ending: DeferredFailure, predictions: list[Prediction]) -> Speed:
        """Returns the document to save, with a row for each case that has been measured so far.

        The rows are sorted by tool, CPU and block size, and then with encryption first. Each also
        gets its speed relative to AES-256-GCM, unless that would mislead: when an emulated CPU was
        timed in real time, or for an `openssl speed` that gives GCM more work than other ciphers.
        """
        cpus, repeats = list(self._benches), self._request.repeats
        cases = sorted(
            self._rates, key=lambda c: (c[0], cpus.index(c[1]), c[4], c[3] != "encrypt", c[2])
        )
        doubts = self._disturbance_cautions(self._rates.values(), repeats)
        speed = Speed(
            started_at=self._started_at,
            status=ending.status,
            error=ending.error,
            command=self._command,
            clock=next(iter(self._request.scenarios.values())).meter.clock,
            cpus=self._ends,
            rows=[self._row(case, self._rates[case], repeats) for case in cases],
            predictions=predictions,
            cautions=list(dict.fromkeys([*doubts, *self._cautions])),
        )
        if speed.timed_an_emulated_cpu:
            speed.cautions = list(dict.fromkeys([*speed.cautions, caution("emulated")]))
        else:
            is_unfair = any(each.code == "unfair-openssl-speed" for each in speed.cautions)
            set_speeds_relative_to_aes(
                [row for row in speed.rows if not (is_unfair and row.tool == "openssl")]
            )
        return speed

    def _row(self, case: Case, rounds: Rounds, repeats: int) -> SpeedRow:
        return row_of(case, rounds, repeats, self._benches[case[1]].machine.ns_per_instruction)

    def _disturbance_cautions(self, measured: Iterable[Rounds], repeats: int) -> list[Caution]:
        """Returns the caution `disturbed` if a case has too few undisturbed rounds."""
        if not (short := [rounds for rounds in measured if not rounds.are_enough(repeats)]):
            return []
        clean, disturbed = min((len(each.clean), len(each.disturbed)) for each in short)
        return [
            caution(DISTURBED, clean=clean, trials=clean + disturbed, evidence=self._disturbance)
        ]

    def _run_in_rounds(
        self, jobs: Sequence[Job], repeats: int, run_once: Callable[[Job, int], bool]
    ) -> None:
        """Runs each job `repeats` times, in rounds that each have a new random order.

        `run_once` takes a job and the round's number, runs the job, and returns whether that run
        counts. A disturbed run does not count, so it is repeated.
        """
        wanted = dict.fromkeys(jobs, repeats)
        for number in range(1, clean_trials.most_attempts(repeats) + 1):
            if not (due := [job for job, count in wanted.items() if count > 0]):
                return
            name = f"round {number} of {repeats}" if number <= repeats else "disturbed ones again"
            with self._session.progress.step(f"Benchmarks, {name}"):
                for job in random.sample(due, len(due)):
                    wanted[job] -= run_once(job, number)
            drafts.save_draft(self._folder / _DOCUMENT, self._document(DeferredFailure(), []))

    def _run_benchmark(self, job: Job, sizes: Sequence[int], found: Mapping[Case, Rounds]) -> bool:
        """Runs one benchmark, adds its rates to `found`, and returns whether it was undisturbed."""
        tool, cpu, cipher = job
        rates, disturbance = self._benches[cpu].rates(tool, cipher, sizes)
        for (operation, size), rate in rates.items():
            rounds = found[tool, cpu, cipher, operation, size]
            (rounds.disturbed if disturbance else rounds.clean).append(rate)
        self._disturbance = disturbance or self._disturbance
        return not disturbance

    def _open_benches(self) -> None:
        """Sets up a machine to run the benchmarks on, for each value of `cpu`."""
        for cpu, scenario in self._request.scenarios.items():
            runner = self._session.runner(scenario)
            runner.check(scenario)
            node = self.enter_context(runner.topology(scenario)).clients[0]
            # This describes the machine, and gives the environment that hides AES if `cpu` asks for
            # that.
            found = survey.for_openvpn(node, scenario)
            self._ends[cpu] = found.end
            self._benches[cpu] = bench = Bench(
                node.machine, node.netns, node.cores.tunnel, found.env, self._request.auth
            )
            if "boringssl" in self._request.tools and not node.machine.remote:
                # If it cannot be installed, the tool's first run says what is missing.
                with suppress(Unsupported):
                    packages.ensure("boringssl")
            if "openssl" in self._request.tools and measures_gcm_differently(
                version := bench.version("openssl")
            ):
                self._cautions.append(caution("unfair-openssl-speed", version=version))

    def _run_benchmarks(self) -> None:
        """Runs every tool with each of its ciphers on every CPU, and saves the tools' output.

        A job that its machine does not support gets a caution and is not tried again. If that holds
        for all jobs, the last error is raised.
        """
        request, jobs = self._request, list[Job]()
        for tool in request.tools:
            wanted = request.ciphers or _DEFAULTS[tool][0]
            known = [c for c in wanted if tool != "boringssl" or c in BORINGSSL_NAMES]
            if left_out := [cipher for cipher in wanted if cipher not in known]:
                self._cautions.append(caution("not-in-boringssl", ciphers=left_out))
            jobs += [(tool, cpu, cipher) for cpu in self._benches for cipher in known]
        failed: set[Job] = set()

        def run_once(job: Job, number: int) -> bool:
            tool, cpu, cipher = job
            if job in failed:
                return True
            try:
                is_clean = self._run_benchmark(
                    job, request.sizes or _DEFAULTS[tool][1], self._rates
                )
            except Unsupported as error:
                if len(failed) + 1 == len(jobs):
                    raise
                self._cautions.append(caution("tool-failed", tool=tool, cpu=cpu, why=str(error)))
                failed.add(job)
                return True
            path = self._folder / store.RAW / f"{tool}-{cpu}-{cipher}-{number}.txt"
            store.write(path, self._benches[cpu].output())
            return is_clean

        self._run_in_rounds(jobs, request.repeats, run_once)

    def _predict(self) -> list[Prediction]:
        """Returns the predicted throughput for each CPU and cipher.

        One measured tunnel serves all CPUs that differ only in the flags hidden on one machine.
        Each guest needs a tunnel of its own.
        """
        groups = defaultdict(list)
        for cpu, bench in self._benches.items():
            groups[bench.machine].append(cpu)
        return [row for cpus in groups.values() for row in self._predict_on(cpus)]

    def _predict_on(self, cpus: list[str]) -> list[Prediction]:
        """Measures one tunnel, and predicts the others on its machine from the ciphers' costs.

        The tunnel has the first CPU and the first cipher. The per-packet tool then times each CPU
        and cipher on packets of the tunnel's two sizes, data and ACKs. Nothing is predicted if a
        caution invalidates any of the tunnel's figures, if an end's CPU time is not split into
        categories, or if the benchmarks were disturbed.
        """
        request, name = self._request, f"tunnel-{cpus[0]}"
        ciphers = request.ciphers or _DEFAULTS["per-packet"][0]
        auth = default_auth(ciphers[0]) and (request.auth or default_auth(ciphers[0]))
        scenario = replace(request.scenarios[cpus[0]], cipher=ciphers[0], auth=auth)
        result, deferred = run_scenario(self._session, scenario, self._folder / name)
        deferred.raise_failure()
        doubts = [each for each in result.cautions if each.invalidates]
        if doubts or len([p for p in result.profiles.values() if p.shares]) < 2:
            self._cautions += [*doubts, caution("no-prediction")]
            return []
        # The benchmarks run only on the client's machine, and the server's is another real one.
        if (
            len({end.machine.id for end in result.known_ends.values()}) > 1
            and scenario.runner_row.reaches_hosts
        ):
            self._cautions.append(caution("clients-costs"))

        sizes = [prediction.ACK_BYTES, prediction.data_bytes(result)]
        pairs = [(cpu, cipher) for cpu in cpus for cipher in ciphers]
        rates = defaultdict[Case, Rounds](Rounds)
        jobs: list[Job] = [("per-packet", *pair) for pair in pairs]
        # Real time varies from run to run, and a count of instructions does not.
        repeats = _PREDICTION_REPEATS if scenario.meter.drifts else 1
        self._run_in_rounds(jobs, repeats, lambda job, _: self._run_benchmark(job, sizes, rates))
        if doubts := self._disturbance_cautions(rates.values(), repeats):
            self._cautions += [*doubts, caution("no-prediction")]
            return []

        def cost_of(cpu: str, cipher: str) -> prediction.Cost:
            def cost(operation: Operation, size: int) -> float:
                case: Case = "per-packet", cpu, cipher, operation, size
                return self._row(case, rates[case], repeats).cost_per_block

            return cost

        return [
            prediction.predict(result, name, cipher, cpu, cost_of(*pairs[0]), cost_of(cpu, cipher))
            for cpu, cipher in pairs
        ]
