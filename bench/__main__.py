"""Runs the benchmarks, prints each figure beside its target, and exits 1 if one is missed."""

import pkgutil
import sys

from lab.cli.make import given_variables
from lab.errors import EXIT_BAD_INPUT, EXIT_FAILED, LabError
from lab.setup import packages

BENCHMARKS = {
    "by-hand": "bench.by_hand:against_a_pair_run_by_hand",
    "wall-time": "bench.cost:wall_time",
    "analysis": "bench.cost:analysis_cost",
    "long-capture": "bench.long_capture:an_hour",
    "accuracy": "bench.accuracy:against_perf",
    "verdicts": "bench.accuracy:verdicts",
    "wireguard-go": "bench.tunnels:wireguard_go",
    "slow-links": "bench.links:slow_links",
    "queues": "bench.links:queues",
    "lossy-against-direct": "bench.links:lossy_against_direct",
    "line-accuracy": "bench.lines:accuracy",
    "line-cost": "bench.lines:cost",
    "line-netem": "bench.lines:against_netem",
    "line-model": "bench.lines:against_the_model",
    "line-causes": "bench.lines:explanations",
    "directions": "bench.links:both_directions",
    "hidden-aes": "bench.effects:hidden_aes",
    "regression": "bench.effects:regression",
    "overhead": "bench.overhead:of_samplers",
    "probes": "bench.overhead:of_probes",
    "boot": "bench.guests:launch_to_ssh",
    "instructions": "bench.guests:instruction_clock",
    "named-share": "bench.names:named_share",
    "held-out": "bench.names:held_out",
    "routine-names": "bench.ciphers:routine_names",
    "arm-state": "bench.other_cpus:arm_state",
    "sve": "bench.other_cpus:sve",
    "every-cipher": "bench.ciphers:every_cipher",
    "timeline": "bench.timeline:planted_midway",
    "cost-width": "bench.cost_meter:width",
    "cost-one-percent": "bench.cost_meter:one_percent",
    "cost-equal": "bench.cost_meter:equal_builds",
    "cost-planted": "bench.cost_meter:planted_costs",
    "cost-nights": "bench.cost_meter:nights",
    "cost-throughput": "bench.cost_and_throughput:real_changes",
    "cost-instructions": "bench.guests:in_lockstep",
    "cost-samples": "bench.guests:sampled_instructions",
    "cost-of-tracing": "bench.overhead:in_lockstep",
    "bisect": "bench.builds:bisect",
    "library-shares": "bench.builds:library_shares",
    "causes": "bench.diagnosis:planted_causes",
    "two-causes": "bench.diagnosis:two_at_once",
    "healthy": "bench.diagnosis:healthy",
    "watch-cost": "bench.diagnosis:cost_of_watching",
    "watch-hour": "bench.diagnosis:watch_for_an_hour",
    "gateway": "bench.gateways:against_one_built_by_hand",
    "mixes": "bench.gateways:mixes",
    "mixed-users": "bench.gateways:three_hundred_users",
    "false-verdicts": "bench.patches:controls",
    "small-costs": "bench.patches:small_costs",
    "smallest-costs": "bench.patches:smallest_costs",
    "planted-function": "bench.patches:planted_function",
    "polling-fix": "bench.patches:polling_fix",
    "busy": "bench.patches:short_way_to_busy",
    "many-clients": "bench.crowds:many_clients",
    "server-limit": "bench.crowds:server_limit",
    "logins": "bench.crowds:slow_logins",
    "prediction": "bench.comparisons:prediction",
    "config-model": "bench.oracle:against_real_programs",
    "advice": "bench.advice:legacy",
    "advice-office": "bench.advice:office",
    "advice-faults": "bench.advice:planted_faults",
    "advice-good": "bench.advice:good_configs",
    "advice-time": "bench.advice:time_limits",
    "damage": "bench.damage:every_field",
    "report-scale": "bench.scale:of_reports",
    "history-scale": "bench.scale:of_history",
}


def main() -> int:
    only = given_variables().get("ONLY", "")
    names = [name.strip().lower() for name in only.split(",") if name.strip()] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        print(f"No benchmark {min(unknown)}; there are {', '.join(BENCHMARKS)}.", file=sys.stderr)
        return EXIT_BAD_INPUT
    missed = 0
    try:
        packages.ensure("bench")
        for name in names:
            print(f"\n{name}", flush=True)
            for figure in pkgutil.resolve_name(BENCHMARKS[name])():
                print(f"  {figure}", flush=True)
                missed += figure.missed
    except LabError as error:
        print(f"ovpnlab: {error}", file=sys.stderr)
        return error.exit_code
    print(f"\nTargets missed: {missed}")
    return EXIT_FAILED if missed else 0


sys.exit(main())
