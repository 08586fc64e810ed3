"""Runs clang-tidy on sources in the groups that the build compiles together.

Most of its time goes to headers, which a group reads once. The group is pasted into one file,
because some checks skip what a file includes. If it has a finding, its sources are checked one by
one, so that each finding names its own file and line.
"""

import argparse
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Command = dict[str, str]


def paste(sources: list[Path]) -> str:
    """Leaves out an include that an earlier source has made, unless this one makes it twice."""
    included: set[str] = set()
    lines: list[str] = []
    for source in sources:
        own = source.read_text().splitlines()
        lines += [line for line in own if line not in included or own.count(line) > 1]
        included |= {line for line in own if line.startswith("#include ")}
    return "\n".join(lines) + "\n"


def for_file(command: Command, file: Path) -> Command:
    line = command["command"].replace(command["file"], str(file))
    return {"directory": command["directory"], "command": line, "file": str(file)}


def prepare(build: Path, wanted: set[Path]) -> dict[Path, list[Path]]:
    """Writes the files and their commands to build/lint. Returns each file's sources."""
    folder = build / "lint"
    folder.mkdir(exist_ok=True)
    commands: list[Command] = []
    groups: dict[Path, list[Path]] = {}
    for command in json.loads((build / "compile_commands.json").read_text()):
        file = Path(command["file"])
        if file.parent.name != "Unity":
            commands.append(command)
            continue
        sources = [Path(name) for name in re.findall(r'#include "(.*)"', file.read_text())]
        pasted = folder / file.name
        commands += [for_file(command, each) for each in [pasted, *sources]]
        if members := [source for source in sources if source in wanted]:
            pasted.write_text(paste(members))
            groups[pasted] = members
    (folder / "compile_commands.json").write_text(json.dumps(commands))
    alone = wanted.difference(*groups.values())
    return groups | {source: [source] for source in sorted(alone)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("tidy", nargs="+", help="clang-tidy and its flags; stdin has the sources")
    options = parser.parse_args()
    build = options.build.resolve()
    groups = prepare(build, {Path(line).resolve() for line in sys.stdin.read().splitlines()})

    def findings_in(file: Path) -> str:
        command = [*options.tidy, "-p", build / "lint", file]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return f"{result.stdout}{result.stderr}{file} fails\n" if result.returncode else ""

    def check(file: Path) -> str:
        findings = findings_in(file)
        if findings and groups[file] != [file]:
            findings = "".join(map(findings_in, groups[file]))
        print(findings, end="", flush=True)
        return findings

    with ThreadPoolExecutor(options.jobs) as pool:
        return int(any(list(pool.map(check, groups))))


if __name__ == "__main__":
    sys.exit(main())
