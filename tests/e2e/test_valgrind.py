"""Stock Valgrind sees the tensors inside the arena and the eager pool."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from command import BINARY, TINY, command_line, parse_json, tandem, tandem_json

pytestmark = pytest.mark.skipif(not shutil.which("valgrind"), reason="there is no valgrind")
SMALL = "--model preact_resnet20 --image-size 16 -b 4"


def run(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)


@pytest.mark.parametrize("mode", ["--eager", "--opt-level 3"])
def test_massif_counts_each_tensor_once(mode: str) -> None:
    result = tandem_json(f"massif {SMALL} {mode} --compute -o massif.out")
    assert result["tensor_bytes"] == pytest.approx(result["step_peak_bytes"], rel=0.05)
    assert result["tensor_bytes"] == pytest.approx(result["reported_peak_bytes"], rel=0.05)
    assert (result["arena_bytes"] > 0) == (mode != "--eager")
    assert {"weights", "saved activations"} <= {tensor["role"] for tensor in result["tensors"]}
    assert "valgrind::pool_tensor" in run("ms_print", "massif.out").stdout

    # Under Valgrind there is one thread, and workspaces depend on that.
    replayed = tandem_json(f"massif {SMALL} {mode} --threads 1 -o replayed.out")
    assert (result["computed"], replayed["computed"]) == (True, False)
    assert replayed["tensor_bytes"] == pytest.approx(result["tensor_bytes"], rel=0.05)
    assert replayed["tensor_bytes"] == replayed["step_peak_bytes"]
    assert (replayed["arena_bytes"] > 0) == (mode != "--eager")
    drawn = run("ms_print", "--threshold=0", "replayed.out").stdout
    roles = set(re.findall(r"^->.*valgrind::role::(\w+)", drawn, re.MULTILINE))
    assert {"weights", "optimiser_state", "saved_activations", "gradients"} <= roles


def test_stock_massif_shows_tensors_coming_and_going_in_the_arena() -> None:
    flags = command_line(f"{SMALL} --warm-up=no --run-iter 3 --json")
    options = ["--tool=massif", "--massif-out-file=out", "--detailed-freq=1", "--time-unit=B"]
    report = parse_json(run("valgrind", *options, *flags).stdout)
    sizes = re.findall(r"^ n\d+: (\d+) .*arena_tensor", Path("out").read_text(), re.MULTILINE)
    arena = report["memory"]["arena_bytes"]
    assert 0.85 * arena < max(map(int, sizes)) <= arena
    assert min(map(int, sizes)) < 0.5 * arena


@pytest.mark.parametrize("mode", ["eager", "static"])
def test_memcheck_catches_a_kernel_that_writes_past_its_tensor(mode: str) -> None:
    probe = ["valgrind", "--quiet", "--error-exitcode=9", BINARY.parent / "overrun_probe", mode]
    sound = run(*probe, 0)
    assert (sound.returncode, sound.stdout) == (0, "256\n"), sound.stderr
    faulty = run(*probe, 4)
    assert faulty.returncode == 9
    assert "Invalid write" in faulty.stderr
    assert "0 bytes after a block of size 1,024" in faulty.stderr


def test_the_suites_debug_tools_print_the_top_types_and_massifs_peak() -> None:
    flags = f"sweep {TINY} --suite megengine --run-debug-tool --repeats 1 --run-iter 1 -o out"
    assert re.search(
        r"top ten types.*ConvolutionForward.*massif: tensors", tandem(flags).stdout, re.S
    )
    assert Path("out/massif.out").exists()
