"""Runs clang-tidy on every source file of a build, many files to a translation unit.

clang-tidy spends most of its time parsing the headers of torch, GoogleTest and the standard library, and
pays that once a unit. Files whose private names clash are moved to further units, so the code need not
be written for a unity build.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A build against a CUDA torch leaves this file out.
WITHOUT_CUDA = ROOT / "torch_integration/cuda/without_cuda.cpp"
COMPILE_ERROR = re.compile(r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)


@dataclass
class Unit:
    files: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


def preprocessor_flags(command: str) -> list[str]:
    """Leaves out what only the build's compiler understands, such as its precompiled headers."""
    words = shlex.split(command.replace(" -isystem ", " -isystem"))
    return [word for word in words if word.startswith(("-D", "-I", "-isystem", "-std="))]


def sources_in(file: Path) -> list[Path]:
    """The build, too, compiles some files as one."""
    if file.parent.name != "Unity":
        return [file]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', file.read_text())]


def unit_name(file: Path) -> Path:
    """A clash of names costs a second run of its unit, so where headers are cheap, units are small."""
    path = file.relative_to(ROOT)
    return path.parent if path.parts[0] == "csrc" else Path(path.parts[0])


def read_units(build: Path) -> list[Unit]:
    """Each has the flags of all its files. Those with most, which are the slowest, come first."""
    units: dict[Path, Unit] = defaultdict(Unit)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for file in sources_in(Path(entry["file"]).resolve()):
            if file.is_relative_to(build):
                continue
            unit = units[unit_name(file)]
            unit.files.append(file)
            unit.flags += [flag for flag in preprocessor_flags(entry["command"]) if flag not in unit.flags]
    if (unit := units.get(unit_name(WITHOUT_CUDA))) and WITHOUT_CUDA not in unit.files:
        units[WITHOUT_CUDA] = replace(unit, files=[WITHOUT_CUDA])  # It defines what with_cuda.cpp does.
    return sorted(units.values(), key=lambda unit: (len(unit.flags), len(unit.files)), reverse=True)


def run(binary: str, unit: Unit) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
        source.writelines(
            f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in unit.files
        )
        source.flush()
        command = [binary, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", source.name]
        return subprocess.run(
            [*command, "--", *unit.flags, "-ferror-limit=0"], capture_output=True, text=True
        )


def is_clean(binary: str, unit: Unit) -> bool:
    """A unit that does not compile is split. A file that fails even alone ends up alone, and is reported."""
    begin = time.monotonic()
    result = run(binary, unit)
    blamed = {Path(name) for name in COMPILE_ERROR.findall(result.stdout)}
    if blamed and len(unit.files) > 1:
        moved = [file for file in unit.files[1:] if file in blamed] or unit.files[len(unit.files) // 2 :]
        kept = [file for file in unit.files if file not in moved]
        verdicts = [is_clean(binary, replace(unit, files=files)) for files in (kept, moved)]
        return all(verdicts)
    first, seconds = unit.files[0].relative_to(ROOT), time.monotonic() - begin
    findings = result.stdout + result.stderr if result.returncode else ""
    print(f"{findings}clang-tidy: {first} and {len(unit.files) - 1} more, {seconds:.0f} s", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("--binary", default="clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("-k", default="", help="regular expression on the file's path")
    args = parser.parse_args()

    chosen = [
        replace(unit, files=files)
        for unit in read_units(args.build.resolve())
        if (files := [file for file in unit.files if re.search(args.k, str(file.relative_to(ROOT)))])
    ]
    if not chosen:
        sys.exit("clang-tidy: no file matches")
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = list(pool.map(lambda unit: is_clean(args.binary, unit), chosen))
    sys.exit(not all(clean))


if __name__ == "__main__":
    main()
