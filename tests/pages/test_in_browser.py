import pytest
from playwright.sync_api import expect

import pipeline
from tests.pages.conftest import MARKUP
from tests.support.browser import DESKTOP, PHONE, chromium, visit
from tests.support.ledger import ROOT
from tests.support.pages import serving

ORANGE = "#e8762c"
WAYS = {"mouse": (DESKTOP, "light"), "keyboard": (DESKTOP, "light"), "phone in the dark": (PHONE, "dark")}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class Reader:
    """Uses a page by mouse, or by keyboard alone."""

    def __init__(self, page, by_keyboard):
        self.page, self._by_keyboard = page, by_keyboard

    def _reach(self, control):
        target = control.element_handle()
        for _ in range(400):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        pytest.fail("the keyboard cannot reach it")

    def follow(self, name, role="link"):
        control = self.page.get_by_role(role, name=name, exact=True).first
        if self._by_keyboard:
            self._reach(control)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter") if self._by_keyboard else control.click()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def choose(self, name, label):
        control = self.page.locator(f'select[name="{name}"]')
        if not self._by_keyboard:
            control.select_option(label=label)
            return
        self._reach(control)
        self.page.keyboard.press("Home")
        for _ in range(control.locator("option").all_inner_texts().index(label)):
            self.page.keyboard.press("ArrowDown")

    def tick(self, label):
        control = self.page.get_by_label(label, exact=True)
        (self._reach(control), self.page.keyboard.press("Space")) if self._by_keyboard else control.check()

    def type(self, name, text):
        control = self.page.locator(f'input[name="{name}"]')
        (self._reach(control), self.page.keyboard.type(text)) if self._by_keyboard else control.fill(text)

    @property
    def text(self):
        return " ".join(self.page.locator(".view").inner_text().split())

    @property
    def charts(self):
        return [each.get_attribute("aria-label") for each in self.page.locator("figure").all()]


@pytest.fixture(params=WAYS)
def reader(request, browser, client):
    viewport, scheme = WAYS[request.param]
    with visit(browser, str(client.base_url), viewport, color_scheme=scheme) as tab:
        yield Reader(tab.page, request.param == "keyboard")
        assert (tab.errors, tab.outside) == ([], [])


def test_one_shape_on_every_gpu_and_then_against_a_size(reader):
    reader.follow("Show the times", "button")
    reader.type("where.m", "8192")
    reader.follow("Show", "button")
    assert (
        "The quickest in each ranking" in reader.text
        and "H200 vLLM 0.14.0 kernel_of_0.14.0 671 µs" in reader.text
    )
    assert "my_gemm 10.0 µs" in reader.text and "above_compute_peak" in reader.text
    reader.choose("along", "m")
    reader.tick("NVIDIA H200")
    reader.follow("Show", "button")
    assert reader.charts == ["Time", "Rate", "Roofline of NVIDIA H200 in bf16"]


def test_ones_own_runs_on_the_roofline_and_then_one_runs_record(reader):
    reader.choose("of", "mine")
    reader.follow("Place them", "button")
    assert reader.charts == ["Roofline of NVIDIA H100 80GB HBM3 in bf16"] and "1 of 3" in reader.text
    reader.follow("matmul k=4096 m=8192 n=4096")
    assert [
        each
        for each in ("times.csv", "Method", "Quicker than the GPU can multiply", '"kind": "BenchmarkRun"')
        if each not in reader.text
    ] == []


def test_two_gpus_by_operation_down_to_a_shape_and_its_history(reader):
    reader.choose("a", "vllm 0.19.0 · aiconfigurator-h100_sxm")
    reader.choose("b", "vllm 0.19.0 · aiconfigurator-h200_sxm")
    reader.tick("Their GPUs differ")
    reader.follow("Compare by operation", "button")
    assert "gemm 11 1.250×" in reader.text
    reader.follow("gemm")
    reader.follow("gemm k=4096 m=8 n=4096")
    reader.follow("gemm")
    assert "0.14.0" in reader.text and "+10.0%" in reader.text
    reader.follow("Leaderboard")
    assert "winner level1 3 3 of 4" in reader.text


def test_back_and_reload_keep_the_view(browser, client):
    with visit(browser, f"{client.base_url}/best?operation=gemm&where=m=8&where=n=4096&where=k=4096") as tab:
        reader = Reader(tab.page, by_keyboard=False)
        before = reader.text
        reader.type("where.m", "64")
        reader.follow("Show", "button")
        after = reader.text
        tab.page.reload()
        assert reader.text == after != before
        tab.page.go_back()
        expect(tab.page.locator('[name="where.m"]')).to_have_value("8")
        assert reader.text == before


def test_users_text_stays_text_on_a_live_page(browser, client):
    with visit(browser, f"{client.base_url}/history?name=odd") as tab:
        assert (
            MARKUP
            in tab.page.locator("caption").first.inner_text() + tab.page.locator("caption").last.inner_text()
        )
        assert (tab.page.locator("main b:not(.headline b)").count(), tab.errors) == (0, [])


@pytest.fixture(scope="module")
def address(mixed):
    return mixed.write("report.html", pipeline.Ledger(mixed.store).report()).as_uri()


@pytest.fixture
def report(browser, address):
    with visit(browser, address, offline=True) as tab:
        yield tab.page
        assert (tab.errors, tab.outside) == ([], [])


def column(report, heading):
    place = report.locator("#runs th").all_inner_texts().index(heading) + 1
    return report.locator(f"#runs td:nth-child({place})").all_inner_texts()


@pytest.mark.parametrize("way", WAYS)
def test_the_report_is_drawn_offline_within_the_screen(browser, address, way):
    with visit(browser, address, WAYS[way][0], color_scheme=WAYS[way][1], offline=True) as tab:
        assert tab.page.locator("figure svg").count() > 8
        assert (tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), tab.errors) == (
            True,
            [],
        )


@pytest.mark.parametrize(
    ("words", "heading", "found"),
    [
        ("vllm h100", "Collection", {"aiconfigurator-h100_sxm"}),
        ("L4", "GPU", {"NVIDIA L4"}),
        (MARKUP, "Problem", {MARKUP}),
        ("b200", "GPU", set()),
    ],
)
def test_a_search_needs_every_word_whole(report, words, heading, found):
    report.fill("#runs input", words)
    assert set(column(report, heading)) == found


def test_the_keyboard_sorts_times_as_numbers_and_reload_keeps_that(report):
    report.fill("#runs input", "mine")
    report.locator("#runs").get_by_role("button", name="Time").press("Enter")
    assert column(report, "Time") == ["10.0 µs", "30.0 µs", "230 µs", "300 µs", "400 µs"]
    report.keyboard.press("Enter")
    report.reload()
    assert column(report, "Time") == ["400 µs", "300 µs", "230 µs", "30.0 µs", "10.0 µs"]


def test_pages_reach_every_run(report, mixed):
    seen, on = set(column(report, "Run")), report.locator("#runs").get_by_role("button", name="Next")
    while on.get_attribute("aria-disabled") == "false":
        on.click()
        seen |= set(column(report, "Run"))
    assert len(seen) == len(mixed.table())


def test_a_flag_leads_to_its_runs_and_back_undoes_that(report):
    report.locator("#data-quality").get_by_role("link", name="below_memory_floor").first.click()
    report.wait_for_function("document.querySelector('#runs input').value !== ''")
    assert all("below_memory_floor" in flags for flags in column(report, "Flags")) and column(report, "Flags")
    report.go_back()
    report.wait_for_function("document.querySelector('#runs input').value === ''")
    assert len(column(report, "Flags")) == 50


def test_the_leaderboard_fits_a_desktop_and_no_colour_has_two_meanings(browser, ledger):
    ledger.ingest(ROOT / "data/samples/captures", bundles=False)
    with serving(ledger.store) as client, visit(browser, f"{client.base_url}/leaderboard") as tab:
        overflows = "sheets => sheets.filter(each => each.scrollWidth > each.clientWidth).length"
        assert tab.page.locator(".sheet").evaluate_all(overflows) == 0
        dots, curves = (each.inner_html() for each in tab.page.locator("figure").all())
        assert (ORANGE in dots, ORANGE in curves) == (False, True)
