"""Measures Elastic Train beside its peers, on the same work and in turns.

A suite is a function in suites/ that takes a Bench and yields comparisons.
"""

import argparse
import dataclasses
import json
import pkgutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import report
from harness import ROOT, Bench, Comparison, Unavailable
from plot import draw

# These make the manual's table.
USUAL = {
    name: f"suites.{name}:run"
    for name in (
        *("kill", "join", "churn", "launch", "elastic", "exchange", "overhead"),
        *("checkpoint", "memory", "jpeg", "training", "flapping", "checking"),
    )
} | {
    "bytes": "suites.shaped_step:run_bytes",
    "step-1g": "suites.shaped_step:run_slow_links",
    "step-10g": "suites.shaped_step:run_fast_links",
    "peaks": "suites.shaped_memory:run",
    "join-1g": "suites.shaped_join:run",
}
# These run only when they are named.
LONG = {
    "growth": "suites.growth:run",
    "join-large": "suites.join:run_large",
    "join-1g-large": "suites.shaped_join:run_tenfold",
    "exchange-growth": "suites.exchange:run_growth",
    "training-all": "suites.training:run_all",
}
SUITES = USUAL | LONG
# What fault tolerance costs beside DDP.
PRICE = (
    *("bytes", "step-1g", "step-10g", "exchange", "peaks"),
    *("join-1g", "join-1g-large", "churn", "elastic"),
)


def measure(name: str, build: Path, results: Path, quick: bool) -> list[Comparison]:
    found = []
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=results) as scratch:
        for comparison in pkgutil.resolve_name(SUITES[name])(Bench(build, Path(scratch), quick)):
            print(report.describe(comparison), end="\n\n", flush=True)
            found.append(comparison)
    return found


def save(path: Path, machine: str, comparisons: list[Comparison]) -> None:
    stored = {"machine": machine, "comparisons": list(map(dataclasses.asdict, comparisons))}
    path.write_text(json.dumps(stored, indent=1))


def write_report(results: Path, machine: str) -> None:
    """Of every suite that has a result from this machine."""
    suites = {}
    for name in SUITES:
        path = results / f"{name}.json"
        if path.exists() and (stored := json.loads(path.read_text()))["machine"] == machine:
            suites[name] = [Comparison(**fields) for fields in stored["comparisons"]]
    (results / "performance.md").write_text(report.table(machine, suites))
    (results / "performance.svg").write_text(draw([c for some in suites.values() for c in some]))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__.splitlines()[0])
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"by default, {', '.join(USUAL)}, in place of all earlier results. "
        f"The long ones are {', '.join(LONG)}. `price` stands for {', '.join(PRICE)}.",
    )
    parser.add_argument("--quick", action="store_true", help="only show that each suite runs")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build's folder")
    parser.add_argument("--results", type=Path, help="default: bench-results in the build's folder")
    options = parser.parse_args()
    named = (PRICE if name == "price" else [name] for name in options.suites)
    options.suites = list(dict.fromkeys(name for some in named for name in some))
    for unknown in set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown}; the choices are {', '.join(SUITES)}")
    return options


def main() -> None:
    options = parse_options()
    # The contenders run in sessions of their own, and end only if we unwind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    build = options.build.resolve()
    results = options.results or build / ("bench-quick" if options.quick else "bench-results")
    results = results.resolve()
    results.mkdir(parents=True, exist_ok=True)
    if not options.suites:
        for name in SUITES:
            (results / f"{name}.json").unlink(missing_ok=True)

    machine, failed = report.describe_machine(), []
    for name in options.suites or USUAL:
        path, began = results / f"{name}.json", time.monotonic()
        path.unlink(missing_ok=True)
        try:
            save(path, machine, measure(name, build, results, options.quick))
        except Unavailable as reason:
            print(f"SKIPPED: {name}, as {reason}", file=sys.stderr, flush=True)
            if options.suites:
                failed.append(name)
        except Exception:  # a peer that gives up must not cost the other suites their run
            traceback.print_exc()
            failed.append(name)
        write_report(results, machine)
        print(f"{name} took {time.monotonic() - began:.0f} s\n", flush=True)
    print(f"The samples, performance.md and performance.svg are in {results}")
    if failed:
        sys.exit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
