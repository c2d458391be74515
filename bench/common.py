"""Paths, subprocess measurement and table output, shared by the benchmarks."""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ["NIGHTJAR_TEST_DATA"]).resolve()
BUILD = Path(os.environ.get("NIGHTJAR_BUILD", "build")).resolve()
DARKNET = BUILD / "darknet"
BATCH_SIZE = 16


@dataclass
class ProcessResult:
    output: str
    seconds: float
    peak_megabytes: float  # peak resident set size

    def find_numbers(self, pattern: str) -> list[float]:
        return [float(number) for number in re.findall(pattern, self.output, re.MULTILINE)]


def run_command(
    *args: object, cwd: Path | None = None, stdin_path: Path = Path(os.devnull), **variables: str
) -> ProcessResult:
    with tempfile.TemporaryFile("w+") as log_file, stdin_path.open() as source:
        start = time.perf_counter()
        command = [str(arg) for arg in args]
        child = subprocess.Popen(
            command, cwd=cwd, env=os.environ | variables, stdin=source, stdout=log_file, stderr=log_file
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        log_file.seek(0)
        if child.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{log_file.read()[-2000:]}")
        return ProcessResult(log_file.read(), seconds, usage.ru_maxrss / 1024)


def run_tool(name: str, *args: object, **variables: str) -> ProcessResult:
    return run_command(sys.executable, DATA / "tools" / name, *args, cwd=None, stdin_path=Path(os.devnull), **variables)


def copy_cfg(name: str, directory: Path, **keys: int) -> Path:
    """Copies a cfg from darknet-cfg/ or models/ into `directory`, with the values of `keys` replaced."""
    text = next(DATA.glob(f"*/{name}.cfg")).read_text()
    for key, value in keys.items():
        text = re.sub(rf"^{key}\s*=.*", f"{key}={value}", text, flags=re.MULTILINE)
    (directory / f"{name}.cfg").write_text(text)
    return directory / f"{name}.cfg"


def create_working_directory(parent: Path) -> Path:
    """Creates a directory in which the datasets' relative paths (../shared/...) resolve."""
    (parent / "shared").symlink_to(DATA)
    (parent / "work").mkdir()
    return parent / "work"


def print_table(title: str, headings: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
