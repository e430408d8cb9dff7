"""The scans, against their peers."""

from running import COMMANDS, GRADATIM, Results, duration, measure, run, table, verdict

# How many times as fast as the fastest peer each should be.
SPEEDUPS = {"gru-scan": 4, "ssm-scan": 4, "lstm-scan": 3, "rk4-scan": 3}
COMPILE_LIMIT_S = 1.0
STEPS = 30
ROUNDS = 5
COUNTER_STEPS = 1_000_000


def scan_row(workload: str, results: Results) -> list[str]:
    """A peer that cannot compile the scan is shown as failed, and the others are compared."""
    times = [duration(figures.step_s) if figures else "failed" for figures in results.values()]
    ours = results[GRADATIM]
    peers = [figures.step_s for name, figures in results.items() if figures and name != GRADATIM]
    if ours is None or ours.compile_s is None or not peers:
        return [f"`{workload}`", *times, "unknown", "unknown"]
    speedup = min(peers) / ours.step_s
    return [
        f"`{workload}`",
        *times,
        verdict(speedup >= SPEEDUPS[workload], f"{speedup:.1f} times, of {SPEEDUPS[workload]}"),
        verdict(ours.compile_s < COMPILE_LIMIT_S, duration(ours.compile_s)),
    ]


def best_of_rounds(workload: str) -> Results:
    """A shared host's speed changes within seconds, so the two quickest take turns."""
    results = measure(workload, STEPS)
    finished = {name: figures for name, figures in results.items() if figures}
    rivals = sorted(finished, key=lambda name: finished[name].step_s)[:2]
    for _ in range(ROUNDS - 1):
        for name in rivals:
            again = run(name, workload, STEPS)
            if again and again.step_s < finished[name].step_s:
                results[name] = finished[name] = again
    return results


def report_scans(workloads: list[str]) -> bool:
    results = {name: best_of_rounds(name) for name in workloads}
    header = ["Workload", *COMMANDS, "Speed-up", f"Compiles cold in under {COMPILE_LIMIT_S:g} s"]
    print(table(header, [scan_row(name, of) for name, of in results.items()]), end="\n\n")
    if counters := run(GRADATIM, "counter-scan", STEPS):
        print(
            f"A step of 50 scalar carries takes {1e9 * counters.step_s / COUNTER_STEPS:.0f} ns.\n"
        )
    return bool(counters) and all(of[GRADATIM] for of in results.values())


def report_python_scans() -> bool:
    """The two scans that have a target from Python, by `torch.compile`, in turns with JAX."""
    rows = []
    for workload in ("gru-scan", "ssm-scan"):
        best: dict[str, float] = {}
        for _ in range(ROUNDS):
            for name, options in (("PyTorch eager", ["--backend", "gradatim"]), ("JAX", [])):
                if (figures := run(name, workload, STEPS, *options)) is None:
                    return False
                best[name] = min(figures.step_s, best.get(name, figures.step_s))
        ours, theirs = best.values()
        target = SPEEDUPS[workload]
        speedup = verdict(theirs / ours >= target, f"{theirs / ours:.1f} times, of {target}")
        rows.append([f"`{workload}`", duration(ours), duration(theirs), speedup])
    print(table(["Workload", "Gradatim's backend", "JAX", "Speed-up"], rows), end="\n\n")
    return True
