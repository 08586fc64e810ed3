"""--dump-prof, --dump-trace, `tandem profile` and `tandem diff`."""

import itertools
import re
from pathlib import Path

import pytest

from command import MODES, TINY, parse_json, refusal, tandem, tandem_json, write_samples

SAMPLES = Path(__file__).parents[1] / "profiler/samples"


@pytest.fixture(scope="module")
def runs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("runs")
    for mode in MODES:
        files = [
            f"--{flag}={folder / mode}.{flag}" for flag in ("dump-prof", "dump-trace", "report")
        ]
        tandem(f"{TINY} --mode {mode} --run-iter 3", *files)
    return folder


@pytest.mark.parametrize("mode", MODES)
def test_the_profile_has_megengines_structure_and_every_kernel(runs: Path, mode: str) -> None:
    profile = parse_json((runs / f"{mode}.dump-prof").read_text())
    report = parse_json((runs / f"{mode}.report").read_text())
    graph, times = profile["graph_exec"], profile["profiler"]
    assert len(graph["comp_seq"]) == report["kernels_per_step"]
    for table in (graph["operator"], times["device"], times["host"], times["opr_footprint"]):
        assert set(table) == set(graph["comp_seq"])
    phases = set()
    for number, operator in graph["operator"].items():
        shapes = [graph["var"][id]["mem_plan"]["layout"]["shape"] for id in operator["output"]]
        assert shapes == times["opr_footprint"][number]["out_shapes"]
        assert set(operator["input"]) <= set(graph["var"])
        phases.add(operator["extra"]["phase"])
    assert phases == {"forward", "backward", "update"}
    assert len(profile["steps"]["step_s"]) == 3


def test_resnet50s_convolutions_count_24_29_gflop_an_image() -> None:
    tandem("-b 2 --warm-up=no --run-iter 1 --dump-prof p.json")
    rows = tandem_json("profile p.json --aggregate-by type -t 0")["device"]
    flops = sum(row["flops"] for row in rows if row["name"].startswith("Convolution"))
    assert round(flops / 2e9, 2) == 24.29


def test_profiling_changes_no_result_and_leaves_out_a_short_batch() -> None:
    write_samples("data.safetensors", 14, (8, 8))
    flags = f"{TINY} --data data.safetensors -e 2 --warm-up=no"
    assert tandem_json(f"{flags} --dump-prof p.json")["loss"] == tandem_json(flags)["loss"]
    assert tandem_json("profile p.json")["steps"] == 6


@pytest.mark.parametrize("grouping", ["type", "layer", "phase", "layer --depth 1"])
def test_each_grouping_counts_all_the_time_once(runs: Path, grouping: str) -> None:
    result = tandem_json(f"profile -t 0 --aggregate-by {grouping}", runs / "jit.dump-prof")
    assert sum(row["seconds"] for row in result["device"]) == pytest.approx(
        result["total_device_s"]
    )


def test_the_flags_are_read_as_megengines_scripts_pass_them(runs: Path) -> None:
    file = runs / "static.dump-prof"
    text = tandem("profile", file, "-t 5", "--aggregate-by=type", "--aggregate=sum").stdout
    assert re.search(
        r"^total device time +[\d.e-]+\ntotal host time +[\d.e-]+$", text, re.MULTILINE
    )
    assert len(text.split("\n\n")[1].splitlines()) == 1 + 5
    assert "host ms" in tandem("profile --show-host", file).stdout
    assert "copy wait time" in tandem("profile --copy-time --print-only summary", file).stdout
    flags = "profile -t 0 --dump-only-opr --print-only device --type MatrixMul --type Reduce"
    lines = tandem(f"{flags} --opr-name fc", file).stdout.splitlines()
    assert {tuple(line.split()[:2]) for line in lines} == {("fc", "MatrixMul"), ("fc", "Reduce")}
    assert "one of time," in refusal("profile --order-by speed", file)


def test_the_roofline_uses_the_limits_of_the_machine_that_ran(runs: Path) -> None:
    stored = parse_json((runs / "jit.dump-prof").read_text())["machine"]["limits"]
    result = tandem_json("profile --roofline -t 0", runs / "jit.dump-prof")
    for row in result["roofline"]:
        bound = max(row["flops"] / stored["flops"], row["bytes"] / stored["bytes_per_second"])
        assert row["winnable_s"] == pytest.approx(max(row["seconds"] - bound, 0))
    assert "this CPU's" in tandem("profile --roofline", SAMPLES / "megengine.json").stderr


@pytest.mark.parametrize("mode", ["eager", "static"])
def test_the_named_peak_is_the_reports(runs: Path, mode: str) -> None:
    memory = tandem_json("profile -t 0", runs / f"{mode}.dump-prof")["memory"]
    report = parse_json((runs / f"{mode}.report").read_text())["memory"]
    assert memory["peak_bytes"] == pytest.approx(report["peak_bytes"], rel=0.02)
    assert sum(tensor["bytes"] for tensor in memory["tensors"]) == memory["peak_bytes"]
    assert memory["bytes_by_role"]["other"] < 0.01 * memory["peak_bytes"]
    assert memory["total"]["bytes"] <= report["peak_rss_bytes"]
    assert (
        "resident in the process" in tandem("profile --memory", runs / f"{mode}.dump-prof").stdout
    )


@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_running_out_of_memory_names_the_tensors(mode: str) -> None:
    error = refusal(f"--mode {mode} -b 100000", code=3)
    assert re.search(r"TiB +9\d\.\d% +saved activations", error)
    assert re.search(r"GiB +saved activations +conv1:conv2d", error)
    assert "optimiser state" in error


def test_the_diff_sums_to_the_gap(runs: Path) -> None:
    diff = tandem_json("diff", runs / "eager.dump-prof", runs / "jit.dump-prof")
    for parts in (diff["causes"], diff["layers"]):
        assert sum(part["gain_s"] for part in parts) == pytest.approx(diff["step"]["gain_s"])
    fusion = next(cause for cause in diff["causes"] if cause["name"] == "fusion")
    assert fusion["first_s"] > 0
    assert fusion["second_s"] > 0
    assert diff["warnings"] == []
    tuned = tandem_json("diff", runs / "static.dump-prof", runs / "fastrun.dump-prof")
    assert [tuned["causes"][0][key] for key in ("name", "first_s", "second_s")] == ["fusion", 0, 0]


def test_a_fused_convolution_meets_the_one_that_it_replaced() -> None:
    for mode, name in [("eager", "direct"), ("jit", "winograd")]:
        tandem(
            f"{TINY} --mode {mode} --algorithm layer1.*={name} --run-iter 9 --dump-prof {mode}.json"
        )
    layers = {layer["name"]: layer for layer in tandem_json("diff eager.json jit.json")["layers"]}
    assert set(layers["layer1.1.conv1"]["gain_by_cause_s"]) >= {"convolution algorithms", "fusion"}


def test_fusion_says_where_it_stopped_and_why(runs: Path) -> None:
    unfused, fused = (
        tandem_json("profile --fusion -t 0", runs / f"{mode}.dump-prof")["fusion"]
        for mode in ("static", "jit")
    )
    for fusion in (unfused, fused):
        for parts in (fusion["reasons"], fusion["stops"]):
            assert sum(part["bytes"] for part in parts) == fusion["bytes"]
    assert fused["bytes"] < unfused["bytes"] <= unfused["step_bytes"]
    reasons = [{part["reason"] for part in fusion["reasons"]} for fusion in (unfused, fused)]
    assert "fusion is off" in reasons[0] - reasons[1]
    assert {"saved", "reduction"} <= reasons[1]
    assert "why fusion stopped" in tandem("profile --fusion", runs / "jit.dump-prof").stdout
    assert "MegEngine's" in refusal("profile --fusion", SAMPLES / "megengine.json")


def test_the_diff_warns_of_other_threads_and_precision(runs: Path) -> None:
    tandem(f"{TINY} --threads 3 --dtype bf16 --run-iter 3 --dump-prof p.json")
    result = tandem("diff p.json", runs / "jit.dump-prof")
    assert "precision differs: bf16 against fp32" in result.stderr
    assert "threads differs: 3 against" in result.stderr
    assert "Tuning and compiling took" in result.stdout


def test_the_trace_has_slices_in_order_and_a_memory_track(runs: Path) -> None:
    events = parse_json((runs / "jit.dump-trace").read_text())["traceEvents"]
    summary = tandem_json("profile", runs / "jit.dump-prof")
    kernels = [event for event in events if "algorithm" in event.get("args", {})]
    assert len(kernels) == 3 * summary["kernels"]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(kernels))
    counters = [event["args"] for event in events if event["ph"] == "C"]
    assert max(counter["all tensors"] for counter in counters) == summary["memory"]["peak_bytes"]
    assert len({frozenset(counter) for counter in counters}) == 1


def test_bad_files_are_refused_and_kept(runs: Path) -> None:
    whole = (runs / "jit.dump-prof").read_text()
    Path("cut.json").write_text(whole[:5000])
    Path("p.json").write_text(whole)
    assert "cut.json is cut off" in refusal("diff p.json cut.json")
    assert "it is a trace" in refusal("profile", runs / "jit.dump-trace")
    assert "missing.json" in refusal("profile missing.json")
    assert "would replace" in refusal("profile p.json --html p.json")
    assert "would replace" in refusal(f"{TINY} --dump-prof p.json --dump-trace p.json")
    assert Path("p.json").read_text() == whole
