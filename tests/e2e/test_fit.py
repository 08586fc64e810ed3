"""`tandem fit`. PAPAYA_RESULTS_DIR names a folder of that project's V100 results for ResNets."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest

from command import refusal, tandem, tandem_json

PAPAYA = Path(os.environ.get("PAPAYA_RESULTS_DIR", "no-papaya-results")).absolute()
BATCHES = [8, 16, 32, 48, 64]


def series(method: str | None, memory: tuple[float, float], time: tuple[float, float]) -> list[Any]:
    return [
        {
            "network": "net",
            "algorithm": method,
            "batch_size": batch,
            "peak": memory[0] * batch + memory[1],
            "ips": 1000 * batch / (time[0] * batch + time[1]),
        }
        for batch in BATCHES
    ]


def write(rows: list[Any], path: str = "rows.json") -> str:
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def by_method(flags: str, *words: object) -> dict[str, Any]:
    return {fit["algorithm"]: fit for fit in tandem_json(f"fit {flags}", *words)["fits"]}


def test_agrees_with_numpy_on_noisy_rows() -> None:
    for seed in range(5):
        random = np.random.default_rng(seed)
        batches = random.integers(1, 500, size=12)
        peaks = 30 * batches + 400 + random.normal(0, 90, size=12)
        rows = [
            {"network": "net", "batch_size": int(batch), "peak": peak}
            for batch, peak in zip(batches, peaks, strict=True)
        ]
        memory = by_method(write(rows))["exact"]["memory"]
        assert [memory["alpha_mib"], memory["beta_mib"]] == pytest.approx(
            np.polyfit(batches, peaks, 1)
        )
        assert memory["r2"] == pytest.approx(np.corrcoef(batches, peaks)[0, 1] ** 2)


def test_predicts_the_largest_batch_and_whether_each_method_pays() -> None:
    rows = series(None, (100, 24), (2, 100))
    rows += series("cheap", (20, 24), (3, 100)) + series("dear", (10, 24), (20, 100))
    fits = by_method(write(rows), "--memory-size", "1GiB")
    predictions = {method: fit["prediction"] for method, fit in fits.items()}
    assert {method: p["max_batch"] for method, p in predictions.items()} == {
        "exact": 10,
        "cheap": 50,
        "dear": 100,
    }
    assert predictions["cheap"]["ips"] == pytest.approx(200)
    assert predictions["cheap"]["gain"] == pytest.approx(200 / (10 / 0.12))
    assert [predictions[method]["pays"] for method in ["exact", "cheap", "dear"]] == [
        None,
        True,
        False,
    ]
    assert [predictions[method]["extrapolated"] for method in ["cheap", "dear"]] == [False, True]


def test_a_negative_delta_is_refitted_with_the_baselines() -> None:
    write(series("None", (1, 1), (2, 10)) + series("odd", (1, 1), (5, -8)))
    time = by_method("rows.json")["odd"]["time"]
    batches = np.array(BATCHES)
    gamma = np.linalg.lstsq(batches[:, None], 5 * batches - 8 - 10, rcond=None)[0][0]
    assert [time["gamma_ms"], time["delta_ms"], time["refitted_from"]] == pytest.approx(
        [gamma, 10, -8]
    )
    assert "baseline's delta" in tandem("fit rows.json").stderr


def test_a_sample_is_judged_on_the_rest() -> None:
    rows = series(None, (10, 0), (1, 1))
    for row in rows:
        row["peak"] = row["batch_size"] ** 2
    fit = by_method(write(rows), "--sample", 0.4)["exact"]
    assert (fit["memory"]["points"], fit["memory"]["held_out"]["points"]) == (2, 3)
    assert fit["memory"]["held_out"]["mean_error"] > 0.05
    assert fit["time"]["held_out"]["largest_error"] < 1e-9


def test_reads_actnns_two_files() -> None:
    name = {"network": "resnet50", "algorithm": "actnn-L3"}
    speeds = [{**name, "batch_size": b, "ips": b / (0.004 * b + 0.02)} for b in BATCHES]
    write([*speeds, {**name, "batch_size": 999, "ips": -1}], "speed_results.json")
    write([{**name, "batch_size": b, "total": b / 64 + 0.5} for b in BATCHES], "mem_results.json")
    fit = by_method(".")["actnn-L3"]
    assert [fit["memory"]["alpha_mib"], fit["memory"]["beta_mib"]] == pytest.approx([16, 512])
    assert fit["time"]["gamma_ms"] == pytest.approx(4)
    assert fit["failed_runs"] == 1


def test_rows_in_bytes_are_named_and_left_out() -> None:
    wrong = [{**row, "batch_time": 6e8, "peak": 6e8} for row in series("dtr", (1, 1), (2, 10))]
    write(series(None, (1, 1), (2, 10)) + wrong)
    assert list(by_method("rows.json")) == ["exact"]
    assert "net, dtr: 5 rows of rows.json, from line 6 on" in tandem("fit rows.json").stderr


def test_line_ends_and_blank_lines_do_not_matter() -> None:
    clean = Path(write(series(None, (3, 1), (2, 10)))).read_bytes()
    expected = tandem("fit rows.json").stdout
    for variant in [b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n \r\n"), clean.rstrip()]:
        Path("rows.json").write_bytes(variant)
        assert tandem("fit rows.json").stdout == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"network": "net", "batch_si', "line 6 of rows.json is cut off"),
        ("[1, 2]", "line 6 of rows.json is not a JSON object"),
        ('{"network": "net", "ips": 3}', 'line 6 of rows.json has no "batch_size"'),
        ('{"network": "net", "batch_size": "8"}', '"batch_size" must be a number above 0'),
        ('{"network": "net", "batch_size": 8, "ips": 0}', '"ips" must be a number above 0'),
        ('{"format_version": 2}', "later version"),
    ],
)
def test_a_broken_line_is_named(line: str, cause: str) -> None:
    path = Path(write(series(None, (3, 1), (2, 10))))
    path.write_text(path.read_text() + line)
    assert cause in refusal("fit rows.json")


def test_too_few_points_are_named() -> None:
    lone = series("lone", (1, 1), (1, 1))[:1]
    assert "net, lone: too few points" in refusal("fit", write(lone * 3))
    assert "net, lone: too few" in tandem("fit", write(lone + series(None, (1, 1), (1, 1)))).stderr


def test_the_plots_have_every_point_and_keep_names_as_text() -> None:
    name = "<b>&(é"
    tandem("fit -o plots", write(series(None, (3, 1), (2, 10)) + series(name, (1, 1), (4, 10))))
    svg = ElementTree.parse("plots/fit.svg")
    assert name in [text.text for text in svg.findall(".//{*}text")]
    # Three charts of two series, and the legend.
    assert len(svg.findall(".//{*}circle")) == 3 * 2 * len(BATCHES) + 2
    pdf = Path("plots/fit.pdf").read_bytes()
    assert pdf.startswith(b"%PDF-")
    assert b"(throughput, img" in zlib.decompress(re.search(rb"stream\r?\n(.*)", pdf, re.S)[1])
    assert name not in Path("plots/fit.html").read_text()


@pytest.mark.skipif(not PAPAYA.is_dir(), reason="PAPAYA_RESULTS_DIR names no folder")
def test_gives_papayas_figures() -> None:
    result = tandem_json("fit", PAPAYA / "mem_results.json", PAPAYA / "speed_results.json")
    fits = {fit["algorithm"]: fit for fit in result["fits"] if fit["network"] == "resnet50"}
    for method, expected in [
        ("exact", [82.57, 322.1, 2.540, 17.66]),
        ("L1", [21.88, 443.0, 3.538, 18.66]),
    ]:
        memory, time = fits[method]["memory"], fits[method]["time"]
        found = [memory["alpha_mib"], memory["beta_mib"], time["gamma_ms"], time["delta_ms"]]
        assert found == pytest.approx(expected, rel=3e-4)
    assert "dtr" not in fits
    assert any("dtr" in warning for warning in result["warnings"])
