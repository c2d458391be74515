"""Tests this machine's GPU with Nightjar, and writes a report to attach to a bug.

The exit status is 0 if no check failed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from checks import Build
from jobs import Job, run_jobs

STAGES = ["selftest", "conformance", "boxes", "training", "sanitizer", "sm_75", "sm_86", "timing"]
PTX_ARCHITECTURES = [75, 86]
PRECISIONS = ["half", "float"]
QUICK_CASES = ["odd-shapes", "groups"]
CONFORMANCE_SHARDS = 6
MAX_LOG_CHARACTERS = 40_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)} (default: all)")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.txt"), help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="number of concurrent checks")
    parser.add_argument("--timeout", type=float, default=1200, help="seconds for the checks, and again for timing")
    parser.add_argument("--quick", action="store_true", help="run only a few small cases of each check")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tests the bundle itself")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"unknown stage {', '.join(sorted(unknown))}; choose from {', '.join(STAGES)}")
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {arguments.jobs}")
    return arguments


def create_jobs(build: Build, device: str) -> list[Job]:
    """The correctness checks of one build, most important first."""
    jobs = [Job("selftest", p, partial(build.run_selftest, precision=p)) for p in PRECISIONS]
    cases = QUICK_CASES if build.quick else sorted(p.stem for p in build.data.glob("reference/forward/*.npz"))
    for shard in range(min(CONFORMANCE_SHARDS, len(cases))):
        check = partial(build.check_conformance, cases=cases[shard::CONFORMANCE_SHARDS])
        jobs.append(Job("conformance", f"shard {shard}", check))
    for model in ["yolo-fastest-1.1"] + ["yolo-fastest-1.1-xl"] * (not build.quick):
        jobs += [
            Job("boxes", f"{model}, {p}", partial(build.check_boxes, model=model, precision=p)) for p in PRECISIONS
        ]
    for flags in (["-gpus", "0"], ["-gpus", "0,0"]) if device == "cuda" else (["-workers", "1"], ["-workers", "2"]):
        jobs.append(Job("training", " ".join(flags), partial(build.check_training, device_flags=flags)))
    for tool in ["memcheck", "racecheck", "synccheck", "initcheck"] if device == "cuda" else []:
        jobs += [
            Job("sanitizer", f"{tool}, {p}", partial(build.run_sanitizer, tool=tool, precision=p)) for p in PRECISIONS
        ]
    return jobs


def create_all_jobs(arguments: argparse.Namespace, capability: int) -> list[Job]:
    """`capability` is the GPU's compute capability, such as 90. PTX builds for later architectures are skipped."""
    data = arguments.root / "shared"
    native = create_jobs(Build(arguments.root / "native", data, arguments.quick), arguments.device)
    compilations, ptx_jobs = [], []
    for architecture in (a for a in PTX_ARCHITECTURES if a <= capability):
        stage, build = f"sm_{architecture}", Build(arguments.root / f"ptx{architecture}", data, arguments.quick)
        compilations.append(Job(stage, "PTX", partial(build.load_kernels, architecture=architecture)))
        ptx_jobs += [
            Job(stage, f"{job.stage}, {job.name}", job.check, prerequisite=compilations[-1])
            for job in create_jobs(build, arguments.device)
        ]
    return compilations + native + ptx_jobs


def format_stage(stage: str, jobs: list[Job], seconds: float) -> str:
    statuses = {job.status for job in jobs}
    status = "FAILED" if "FAILED" in statuses else "passed" if "passed" in statuses else "skipped"
    lines = [f"  {job.status:8}{job.name} ({job.seconds:.0f} s): {job.summary}\n" for job in jobs]
    return f"{stage}: {status}, at {seconds:.0f} s\n" + "".join(lines)


def format_log(job: Job) -> str:
    half = MAX_LOG_CHARACTERS // 2
    log = job.log if len(job.log) <= MAX_LOG_CHARACTERS else f"{job.log[:half]}\n[...]\n{job.log[-half:]}"
    return f"\n===== {job.stage}, {job.name}: {job.status}\n{log}"


def main() -> int:
    arguments = parse_arguments()
    arguments.root = arguments.root.resolve()
    stages = arguments.stages or STAGES
    start = time.monotonic()
    native = Build(arguments.root / "native", arguments.root / "shared", arguments.quick)
    version = subprocess.run([native.program, "version"], stdout=subprocess.PIPE, text=True, check=True).stdout
    gpu = re.search(r"GPU 0: .*, sm_(\d+),", version) if arguments.device == "cuda" else None
    correctness = create_all_jobs(arguments, int(gpu[1]) if gpu else 0)
    timing = [
        Job("timing", "detector train", native.time_training),
        Job("timing", "detector map", native.time_evaluation),
    ]
    if gpu:
        script = arguments.root / "bench/compare_gpu.py"
        timing.append(Job("timing", "PyTorch", partial(native.compare_with_pytorch, script=script)))

    with arguments.report.open("w", buffering=1) as report, tempfile.TemporaryDirectory() as temporary:

        def write_summary(text: str) -> None:
            print(text, flush=True)
            print(text, file=report)

        write_summary(version)
        if arguments.device == "cuda" and not gpu:
            write_summary("FAILED: there is no GPU to test.")
            return 1
        work_directory = Path(temporary)
        (work_directory / "shared").symlink_to(native.data)
        finished: list[Job] = []
        # Each timing job runs alone, with a separate autotune cache: choices made on a busy GPU can be slow.
        for cache, phase, concurrency in ("cache", correctness, arguments.jobs), ("timing-cache", timing, 1):
            jobs = [job for job in phase if job.stage in stages]
            for job in jobs:
                job.extra_environment = {
                    "DARKNET_DEVICE": arguments.device,
                    "XDG_CACHE_HOME": str(work_directory / cache),
                    "CUDA_CACHE_PATH": str(work_directory / "jit-cache"),
                }
            for job in run_jobs(jobs, work_directory, concurrency, arguments.timeout):
                finished.append(job)
                stage_jobs = [other for other in jobs if other.stage == job.stage]
                if all(other in finished for other in stage_jobs):
                    write_summary(format_stage(job.stage, stage_jobs, time.monotonic() - start))
        for stage in stages:
            if all(job.stage != stage for job in finished):
                write_summary(f"{stage}: skipped, because this device cannot run it\n")
        statuses = [job.status for job in finished]
        write_summary(", ".join(f"{statuses.count(s)} {s}" for s in ("passed", "skipped", "FAILED")))
        report.writelines(format_log(job) for job in sorted(finished, key=lambda job: job.status != "FAILED"))
    print(f"The report is in {arguments.report}")
    return int("FAILED" in statuses)


if __name__ == "__main__":
    sys.exit(main())
