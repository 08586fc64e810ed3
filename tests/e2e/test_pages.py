"""The pages of `tandem profile` and `tandem diff`."""

import json
from pathlib import Path

import pytest

from browser import column, needs_chromium, opened
from command import TINY, tandem, tandem_json

pytestmark = needs_chromium
SAMPLES = Path(__file__).parents[1] / "profiler/samples"


def test_the_diff_page_draws_everything_and_its_table_sorts() -> None:
    for mode in ("eager", "jit"):
        tandem(f"{TINY} --mode {mode} --run-iter 3 --dump-prof {mode}.json")
    diff = tandem_json("diff eager.json jit.json --html page.html")
    with opened("page.html") as page:
        for section in ("waterfall", "gains", "layers", "roofline", "memory"):
            assert page.locator(f"#{section} .trace").count() > 0, section
        heights = page.evaluate("document.querySelector('#waterfall .js-plotly-plot').data[0].y")
        assert [sum(heights[:-1]), heights[-1]] == pytest.approx(
            [1000 * diff["step"]["gain_s"]] * 2
        )
        assert "saved" in column(page, "fusion", "why")

        for order in (True, False):
            page.locator("#kernels").get_by_role("button", name="GB/s").click()
            speeds = [float(text) for text in column(page, "kernels", "GB/s")]
            assert speeds == sorted(speeds, reverse=order)
        page.locator("#kernels input").fill("matrixmul")
        assert column(page, "kernels", "name") == ["fc"] * 3

        page.locator("h2 select").select_option("A")
        assert "eager mode" in page.locator("h1").last.inner_text()


def test_names_stay_text() -> None:
    name = '</script><img src=x onerror="alert(1)"><b>"\n%{y}&amp;<!--'
    text = (SAMPLES / "profile_v1.json").read_text()
    for word in ("fc", "preact_resnet20", "MatrixMul"):
        text = text.replace(f'"{word}', json.dumps(name)[:-1])
    Path("p.json").write_text(text)
    assert "\n%{y}" not in tandem("profile p.json -t 0 --memory --roofline --html page.html").stdout
    with opened("page.html") as page:
        assert page.locator("img, b").count() == 0
        assert name in column(page, "kernels", "name")
        assert page.locator("h1").text_content().startswith(name)
        ticks = page.locator("#layers .xtick").all_text_contents()
        assert ticks.count(name.replace("\n", " ")) == 1


def test_a_long_profile_draws_a_part_of_its_rows() -> None:
    tandem("--model preact_resnet164 --image-size 8 -b 2 --eager --run-iter 1 --dump-prof p.json")
    kernels = tandem_json("profile p.json --html page.html")["kernels"]
    with opened("page.html") as page:
        assert page.locator("#kernels tbody tr").count() == 200
        page.locator("#kernels").get_by_role("button", name="Show more").click()
        assert f"400 of {kernels} rows" in page.locator("#kernels").inner_text()


def test_megengines_profile_makes_a_page() -> None:
    tandem("profile --html page.html", SAMPLES / "megengine.json")
    with opened("page.html") as page:
        assert "ConvolutionForward" in column(page, "kernels", "type")


def test_the_fit_page_draws_points_and_lines_and_keeps_names_as_text() -> None:
    name = '</script><img src=x onerror="alert(1)">%{y}'
    rows = [
        {"network": name, "algorithm": method, "batch_size": b, "peak": size * b, "ips": 9}
        for method, size in [(None, 10), (name, 2)]
        for b in (4, 8, 16)
    ]
    Path("rows.json").write_text("\n".join(map(json.dumps, rows)))
    tandem("fit rows.json -o plots")
    with opened("plots/fit.html") as page:
        assert page.locator("img").count() == 0
        assert column(page, "fits", "method") == ["exact", name]
        assert column(page, "fits", "largest batch") == ["16", "80"]
        assert page.locator("#charts-0 .scatterlayer .point").count() == 3 * len(rows)
        assert page.locator("#charts-0 .legendtext").all_text_contents() == ["exact", name] * 3
