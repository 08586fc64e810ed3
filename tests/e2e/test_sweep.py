"""`tandem sweep`, and `tandem diff` on reports."""

import json
import os
import re
import signal
import statistics
from pathlib import Path
from typing import Any

import pytest

from browser import column, needs_chromium, opened
from command import MODES, TINY, parse_json, refusal, tandem, tandem_json
from processes import children, ending, eventually, is_alive, proc, started

QUICK = f"sweep {TINY} -o out --run-iter 2"
SAMPLE_REPORT = Path(__file__).parents[1] / "integration/samples/report_v1.json"


def lines(folder: str | Path = "out") -> list[Any]:
    return [parse_json(line) for line in Path(folder, "results.jsonl").read_text().splitlines()]


def child_running(parent: int, word: str) -> int:
    return eventually(lambda: [pid for pid in children(parent) if word in proc(pid, "cmdline")])[0]


@pytest.fixture(scope="module")
def grid(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("grid")
    flags = f"sweep {TINY} --modes eager,static -b 2,4 -n 1,3 --threads 3 --repeats 2"
    output = tandem(f"{flags} -e 3 -w 1 --benchmark-iters 3 -o", folder)
    (folder / "stdout").write_text(output.stdout)
    (folder / "stderr").write_text(output.stderr)
    return folder


def test_the_files_hold_harmonic_means_without_the_warm_up(grid: Path) -> None:
    summary = parse_json((grid / "summary.json").read_text())
    assert len(lines(grid)) == 8
    for row in lines(grid):
        mode, ranks, batch = row["mode"], row["ngpus"], row["batch_size"]
        files = [grid / f"runs/{mode}-b{batch}-n{ranks}.{run}.json" for run in (1, 2)]
        reports = [parse_json(file.read_text()) for file in files]
        assert (summary[mode]["ngpus"], summary[mode]["bs"]) == ([1, 3], [2, 4])
        assert summary[mode]["metric_keys"] == ["train.total_ips", "val.total_ips"]
        for key, value in summary[mode]["metrics"][str(ranks)][str(batch)].items():
            epochs = [ips for report in reports for ips in report["metrics"][key][1:]]
            assert value == pytest.approx(statistics.harmonic_mean(epochs))
        assert row["ips"] == summary[mode]["metrics"][str(ranks)][str(batch)]["train.total_ips"]
        assert row["batch_time"] == pytest.approx(ranks * batch / row["ips"])
        assert (row["network"], row["algorithm"], row["status"]) == ("preact_resnet20", None, "ok")
        assert row["peak"] > row["activation"] > 0
        assert row["oversubscribed"] == (reports[0]["machine"]["cpu_quota"] < 3)
        assert (row["metrics"]["train.total_ips"]["efficiency"] is None) == (ranks == 1)


def test_it_prints_a_table_for_each_metric_and_the_time_left(grid: Path) -> None:
    assert re.search(
        r"Training\nmode .*95% interval(.*\n){9}\nInference\n", (grid / "stdout").read_text()
    )
    assert re.search(
        r"eager and static, batch 4, 3 ranks: repeat 2/2; about [\d:]+ left",
        (grid / "stderr").read_text(),
    )


@needs_chromium
def test_the_page_plots_and_links_each_profile(grid: Path) -> None:
    with opened(grid / "report.html") as page:
        assert page.locator("#training .js-plotly-plot").count() == 3
        assert page.locator("#training .barlayer .point").count() == 4
        assert page.locator("#inference .scatterlayer .trace").count() == 8
        assert column(page, "cells", "status") == ["ok"] * 8
        links = [link.get_attribute("href") for link in page.locator("table a").all()]
    assert len(set(links)) == 2 * 8 + 4
    assert all((grid / link).is_file() for link in links)


def test_the_modes_of_a_group_take_turns_in_training_and_in_inference(grid: Path) -> None:
    cells = parse_json((grid / "sweep.json").read_text())["cells"]
    rounds = [[run["round"] for run in cell["runs"]] for cell in cells]
    assert rounds[0::2] == rounds[1::2]
    assert len({number for numbers in rounds for number in numbers} - {0}) == 4 * 3
    for run in (run for cell in cells for run in cell["runs"][1:]):
        # Two epochs of three steps count, and short steps share a turn.
        assert 2 <= len(run["training_turns"]) <= 6
        assert 2 <= len(run["inference_turns"]) <= 6


@needs_chromium
def test_one_batch_size_gives_bars_with_intervals() -> None:
    tandem(f"sweep {TINY} -o out --modes eager,static,static --duration 3s --repeats 2")
    with opened("out/report.html") as page:
        assert page.locator("#training .barlayer .errorbar").count() == 2 + 3
        assert page.locator("#training .scatterlayer .trace").count() == 0
    assert "leave out --run-iter" in refusal(f"{QUICK} --duration 3s")


def test_the_default_is_the_four_modes_and_one_repeat_has_no_interval(empty_cache: Path) -> None:
    cells = tandem_json(f"{QUICK} --repeats 1")["cells"]
    assert [cell["mode"] for cell in cells] == MODES
    assert [cell["first_caches"] for cell in cells] == ["unused", "unused", "cold", "partly warm"]
    result = cells[-1]["metrics"]["train.total_ips"]
    assert result["speed_up"] == {
        "value": cells[-1]["ips"] / cells[0]["ips"],
        "low": None,
        "high": None,
    }
    assert result["verdict"] == "noise unknown"


def test_it_tells_bad_cells_apart_and_goes_on() -> None:
    Path("out/runs").mkdir(parents=True)
    Path("out/runs/eager-b4-n1.0.json").write_text(SAMPLE_REPORT.read_text())
    with started(
        f"{QUICK} --modes eager,static -b 4,100000000,5 --repeats 1 --cell-timeout 20s"
    ) as (sweep,):
        os.kill(child_running(sweep.pid, "--mode=eager"), signal.SIGKILL)
        stalled = child_running(sweep.pid, "--mode=eager\0--batch-size=5")
        os.kill(stalled, signal.SIGSTOP)
        assert ending(sweep)[0] == 1
    assert [row["status"] for row in lines()] == ["failed", "ok", "oom", "oom", "timeout", "ok"]
    assert all((row["ips"] == -1) == (row["status"] != "ok") for row in lines())
    assert "signal 9" in lines()[0]["reason"]
    assert "out of memory" in Path("out", lines()[2]["log"]).read_text()
    assert not is_alive(stalled)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT])
def test_it_resumes_with_nothing_lost(fate: int) -> None:
    flags = f"{QUICK} --modes eager,static --repeats 3"
    with started(flags) as (sweep,):
        eventually(Path("out/runs/eager-b4-n1.2.log").exists)
        running = children(sweep.pid)
        sweep.send_signal(fate)
        assert ending(sweep, 20)[0] == (130 if fate == signal.SIGINT else -9)
    eventually(lambda: not any(map(is_alive, running)), 10)
    before = parse_json(Path("out/sweep.json").read_text())["cells"]
    assert len(before[1]["runs"]) >= 2

    assert "add --resume" in refusal(flags)
    assert "holds another sweep" in refusal(f"{flags} --resume --lr 0.5")
    tandem(f"{flags} --resume" if fate == signal.SIGKILL else "sweep -o out --resume")
    for old, new in zip(
        before, parse_json(Path("out/sweep.json").read_text())["cells"], strict=True
    ):
        assert new["runs"][: len(old["runs"])] == old["runs"]
        assert len(new["runs"]) == 1 + 3


def test_megengines_suite_has_its_runs() -> None:
    cells = tandem_json(f"{QUICK} -b 10 --suite megengine --run-parallel --repeats 1")["cells"]
    names = [f"{cell['mode']} {cell['batch_size']}x{cell['ngpus']}" for cell in cells]
    assert ", ".join(names) == (
        "static 10x1, fastrun 10x1, jit 10x1, jit-no-update 10x1, static 8x1, eager 8x1, "
        "static 10x2, static 10x4, static 10x8"
    )
    assert cells[3]["kernels_per_step"] < cells[2]["kernels_per_step"]


def test_a_sweep_of_bad_input_exits_2() -> None:
    assert "absent" in tandem(f"{QUICK} --modes jit --data absent", code=2).stdout


def write_report(name: str, steps: list[float], **config: object) -> None:
    report = parse_json(SAMPLE_REPORT.read_text())
    report["config"] |= config
    Path(name).write_text(json.dumps(report | {"step_s": steps, "step_images": [8] * len(steps)}))


@pytest.mark.parametrize(
    ("steps", "code", "verdict"),
    [
        ([1.0, 1.002, 0.998, 1.001], 0, "pass"),
        ([0.5, 0.501, 0.499], 0, "pass"),
        ([1.05, 1.052, 1.048], 1, "fail"),
        ([0.9, 1.2, 1.05], 4, "cannot tell"),
        ([2.0], 4, "cannot tell"),
    ],
)
def test_the_gate_has_three_answers(steps: list[float], code: int, verdict: str) -> None:
    write_report("a.json", [1.0, 1.001, 0.999, 1.0])
    write_report("b.json", steps)
    assert (
        tandem_json("diff a.json b.json --fail-over 2% --drift 0%", code=code)["verdict"] == verdict
    )
    assert "interval" in tandem("diff a.json b.json").stdout


@pytest.mark.parametrize(("cost", "code"), [(0.8, 0), (1.0, 4), (1.15, 4), (1.5, 1)])
def test_two_steady_runs_may_still_differ_by_the_machines_drift(cost: float, code: int) -> None:
    write_report("a.json", [1.0] * 20)
    write_report("b.json", [cost] * 20)
    result = tandem_json("diff a.json b.json --fail-over 2%", code=code)
    assert result["speed_up"] == pytest.approx(1 / cost)
    assert result["slowdown"]["value"] == pytest.approx(cost - 1)


def test_runs_of_different_work_are_refused() -> None:
    write_report("a.json", [1.0] * 3)
    for change, trait in [
        ({"only_inference": True}, "the task differs: training against inference"),
        ({"run_step": False}, "training with no update"),
        ({"image_size": [5, 5]}, "the sample differs"),
    ]:
        write_report("b.json", [1.0] * 3, **change)
        assert trait in refusal("diff a.json b.json")
    write_report("b.json", [1.0] * 3, dtype="bf16")
    assert tandem_json("diff a.json b.json")["warnings"] == [
        "the precision differs: fp32 against bf16"
    ]


def test_a_projection_is_called_one(grid: Path) -> None:
    flags = "profile --project 2,64 --bandwidth 1GB/s --latency 0"
    profile = grid / "profiles/static-b4-n1.json"
    assert "A projection, not a measurement" in tandem(flags, profile).stdout
    two, many = tandem_json(flags, profile)["projection"]
    # preact_resnet20 has 272,282 parameters.
    assert two["communication_s"] == pytest.approx(4 * 272282 / 1e9, rel=0.01)
    assert many["efficiency"] < two["efficiency"] < 1
    assert "two of a kind" in refusal("diff", profile, SAMPLE_REPORT)
