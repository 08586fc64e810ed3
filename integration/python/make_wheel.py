"""Packs an installed Tandem, with its binding and the Python sources, as a wheel."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli
from elftools.elf.elffile import ELFFile

HERE = Path(__file__).parent
# Under its usual name, the loader takes the OpenMP runtime that PyTorch has loaded already. Two
# would fight over the cores.
SHARED_WITH_OTHERS = "libgomp.so.1"


def patchelf(*words: object) -> str:
    return subprocess.check_output(["patchelf", *map(str, words)], text=True).strip()


def weaken_unique_symbols(path: Path) -> None:
    """The loader shares a "unique" symbol with every library of the process, whatever its name. Two
    copies of the C++ library would then mix up their locales."""
    unique, weak, info_offset = 10, 2, 4
    with path.open("r+b") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        data, step = bytearray(table.data()), table["sh_entsize"]
        data[info_offset::step] = bytes(
            weak << 4 | info & 15 if info >> 4 == unique else info
            for info in data[info_offset::step]
        )
        file.seek(table["sh_offset"])
        file.write(data)


def isolate_libraries(package: Path) -> None:
    """Gives each library a name of its own, so that no other version can stand in for it."""
    renamed, files = {}, [package / "bin/tandem", *package.glob("*.so")]
    for path in list((package / "lib").rglob("*.so*")):
        if path.is_symlink():
            path.unlink()  # A wheel cannot hold a link.
            continue
        soname = patchelf("--print-soname", path) or path.name
        if soname != SHARED_WITH_OTHERS:
            renamed[soname] = soname.replace(".so", "-for-tandem.so", 1)
        files.append(path.rename(path.with_name(renamed.get(soname, soname))))
        patchelf("--set-soname", files[-1].name, files[-1])
    for path in files:
        weaken_unique_symbols(path)
        needed = [name for name in patchelf("--print-needed", path).split() if name in renamed]
        if needed:
            patchelf(
                *(w for name in needed for w in ("--replace-needed", name, renamed[name])), path
            )


def write_metadata(folder: Path, version: str, tag: str) -> None:
    project = tomli.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {needed}" for needed in project["dependencies"]),
    ]
    for extra, needs in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += (f'Requires-Dist: {needed}; extra == "{extra}"' for needed in needs)
    groups = project["entry-points"] | {"console_scripts": project["scripts"]}
    entries = [
        line
        for group, names in groups.items()
        for line in [f"[{group}]", *(f"{name} = {target}" for name, target in names.items())]
    ]
    info = folder / f"tandem_runtime-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("\n".join(lines) + "\n")
    (info / "entry_points.txt").write_text("\n".join(entries) + "\n")
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("installed", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    command = [options.installed / "bin/tandem", "--version"]
    version = subprocess.check_output(command, text=True).split()[-1]
    # Such as "_native.cpython-311-x86_64-linux-gnu.so".
    (binding,) = options.installed.glob("_native.*.so")
    abi = "cp" + binding.name.split("-")[1]
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "tandem")
        unwanted = shutil.ignore_patterns("include", "cmake", "__pycache__")
        shutil.copytree(options.installed, package, symlinks=True, ignore=unwanted)
        shutil.copytree(HERE / "tandem", package, ignore=unwanted, dirs_exist_ok=True)
        isolate_libraries(package)
        write_metadata(Path(scratch), version, f"{abi.rstrip('t')}-{abi}-linux_x86_64")
        subprocess.check_call(
            [sys.executable, "-m", "wheel", "pack", scratch, "-d", options.output]
        )


if __name__ == "__main__":
    main()
