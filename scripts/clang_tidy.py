#!/usr/bin/env python3
"""Runs clang-tidy on the sources listed on standard input, one process per core.

Usage: clang_tidy.py BUILD_DIRECTORY PRECOMPILED_HEADER [CLANG_ARGUMENT...]

Sources that the build compiles as one unit are analyzed as one, because most of clang-tidy's time per file goes to the
headers. They are concatenated rather than included, since the static analyzer and several checks examine only the main
file. Diagnostics are mapped back to the original files.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class TranslationUnit:
    path: Path
    line_origins: list[str] = field(default_factory=list)  # "file:line" for each line of a concatenation


def concatenate_sources(sources: list[Path], output_path: Path) -> TranslationUnit:
    unit = TranslationUnit(output_path)
    output_lines = []
    earlier_includes: set[str] = set()
    for source in sources:
        lines = source.read_text().splitlines()
        unit.line_origins += [f"{source}:{number}" for number in range(1, len(lines) + 1)]
        # readability-duplicate-include must report only the repetitions within one source.
        output_lines += ["" if line in earlier_includes else line for line in lines]
        earlier_includes |= {line for line in lines if line.startswith("#include")}
    output_path.write_text("\n".join(output_lines) + "\n")
    return unit


def create_units(sources: set[Path], build_directory: Path, output_directory: Path) -> list[TranslationUnit]:
    """Also writes the compile_commands.json of the units to `output_directory`."""
    commands = json.loads((build_directory / "compile_commands.json").read_text())
    units = []
    remaining_sources = set(sources)
    for index, command in enumerate(commands):
        unity_path = Path(command["file"])
        if unity_path.parent.name != "Unity":
            continue
        included = re.findall(r'#include "(.*)"', unity_path.read_text())
        members = [Path(path) for path in included if Path(path) in remaining_sources]
        if not members:
            continue
        remaining_sources -= set(members)
        unit = concatenate_sources(members, output_directory / f"unit_{index}.cpp")
        command["command"] = command["command"].replace(str(unity_path), str(unit.path))
        command["command"] += f" -iquote {members[0].parent}"
        command["file"] = str(unit.path)
        units.append(unit)
    (output_directory / "compile_commands.json").write_text(json.dumps(commands))
    units += [TranslationUnit(source) for source in remaining_sources]
    return sorted(units, key=lambda unit: unit.path.stat().st_size, reverse=True)


def check_unit(unit: TranslationUnit, database_directory: Path, clang_arguments: list[str]) -> bool:
    """Prints the diagnostics, and returns whether there were none."""
    command = ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy", "-p", str(database_directory), str(unit.path)]
    command += [f"--extra-arg={argument}" for argument in clang_arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    output = result.stdout
    if unit.line_origins:
        output = re.sub(
            rf"{re.escape(str(unit.path))}:(\d+)", lambda match: unit.line_origins[int(match[1]) - 1], output
        )
    print(output, end="", flush=True)
    return result.returncode == 0


def main() -> None:
    build_directory = Path(sys.argv[1]).resolve()
    precompiled_header, *clang_arguments = sys.argv[2:]
    output_directory = build_directory / "units"
    output_directory.mkdir(exist_ok=True)
    sources = {Path(line).resolve() for line in sys.stdin.read().splitlines()}

    def check(unit: TranslationUnit) -> bool:
        is_example = unit.path.parent.name == "examples"  # examples use an older standard than the precompiled header
        header_arguments = [] if is_example else ["-include-pch", precompiled_header]
        return check_unit(unit, output_directory, clang_arguments + header_arguments)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, create_units(sources, build_directory, output_directory)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
