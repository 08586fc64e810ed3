"""`tandem plan --html`."""

from pathlib import Path

import pytest

from browser import column, needs_chromium, opened
from command import refusal, tandem_json

SMALL = "--model preact_resnet20 --image-size 16 -b 32 --swap-dir /var/tmp"
BUDGET = 7 << 20


def test_the_flags_of_each_point_give_its_plan() -> None:
    flags = f"{SMALL} --mode static"
    points = tandem_json(f"plan {flags} --html plan.html")["trade_off"]
    exact, *others = points
    assert exact["flags"] == "--memory exact"
    assert {point["method"] for point in others} == {"recompute", "quantize", "swap"}
    for point in points:
        planned = tandem_json(f"plan {flags} {point['flags']}")["planned_bytes"]
        assert planned == point["planned_bytes"]
    assert all(point["planned_bytes"] < exact["planned_bytes"] for point in others)

    # These have all of exact's kernels, whose timings they share, and more.
    recomputing = [point for point in others if point["method"] == "recompute"]
    assert len(recomputing) >= 3
    assert all(point["predicted_step_s"] > exact["predicted_step_s"] > 0 for point in recomputing)
    budget = int(recomputing[-1]["flags"].split()[-1])
    run = tandem_json(f"{flags} {recomputing[-1]['flags']} --warm-up=no --run-iter 1")
    assert run["memory"]["peak_bytes"] <= budget


@needs_chromium
def test_the_page_draws_every_plan_and_the_budget() -> None:
    command = f"plan {SMALL} --opt-level 3 --memory-budget {BUDGET} --html plan.html"
    points = tandem_json(command)["trade_off"]
    assert any(point["flags"].endswith(f"--memory-budget {BUDGET}") for point in points)
    with opened("plan.html") as page:
        assert column(page, "plans", "flags") == [point["flags"] for point in points]
        assert page.locator("#curves .scatterlayer .point").count() == len(points)
        assert page.locator("#curves .shape-label-text").all_text_contents() == ["budget"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--mode eager --html plan.html", "eager mode has none"),
        ("--mode static --only-inference --html plan.html", "training alone"),
        ("--mode static --html plan.json", "--html"),
    ],
)
def test_what_cannot_be_drawn_is_refused(flags: str, cause: str) -> None:
    assert cause in refusal(f"plan {SMALL} {flags}")
    assert not list(Path().glob("plan.*"))
