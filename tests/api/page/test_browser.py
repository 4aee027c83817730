"""The pages in a real browser, with markup wherever a stranger's text can go."""

import pytest

from stepjudge.contract.verdict import Check
from stepjudge.store.models import Miner
from tests.api.page.browser import Browser
from tests.validator.scripted import code, scored, sqlite_only

pytestmark = [pytest.mark.slow, sqlite_only]

NAME = '"><img src=x onerror=f()>'
MARKUP = "</pre><script>document.title = 1</script>{{ 7 * 7 }}&lt;"
CODE = f"{code(1)}# {MARKUP}\u202e\nLONG = '{'w' * 2000}'\n"


@pytest.fixture(scope="module")
def browser():
    with Browser.started() as started:
        yield started


@pytest.fixture
def holder(competition):
    competition.enter("x" * 64, 10, 10)
    competition.open("second")
    competition.enter("x" * 64, 40, 40)
    competition.pass_time(3600)
    identity = competition.submit("bob", CODE)
    competition.play(*[scored(50, checks=[Check(name="a", value=1, limit=2, subject=MARKUP)])] * 2)
    with competition.store.writing() as session:  # `add-miner` would refuse it.
        session.get_one(Miner, 2).name = NAME
    return identity


def assert_sound(browser, width):
    assert browser.value("document.documentElement.scrollWidth") <= width
    assert browser.value(
        "[...document.querySelectorAll('.scroll')]"
        ".every(table => table.scrollWidth <= table.clientWidth)"
    )
    assert not browser.all("script, main img, [onerror], [style]")
    loaded = browser.value("performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(browser.value("location.origin")) for url in loaded)
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(("width", "dark"), [(1280, False), (360, True)], ids=["desk", "phone"])
def test_a_spectator_goes_from_the_chart_to_the_code_and_a_past_season(
    browser, api, holder, width, dark
):
    browser.emulate(width, dark)
    browser.get(str(api.base_url))
    assert browser.texts("h1") == [f"{NAME} holds the crown"]
    assert browser.texts("#leaderboard b") == ["50.00%", "40.00%"]
    red = browser.value("getComputedStyle(document.body).backgroundColor")[4:].partition(",")[0]
    assert (int(red) < 128) == dark
    browser.all("#crowns summary")[0].click()
    assert "+25.00%" in browser.texts("#crowns tbody tr")[0]
    assert_sound(browser, width)
    first, second = browser.all(".chart circle")
    assert first.rect["x"] < second.rect["x"] < width and first.rect["y"] > second.rect["y"]

    second.click()
    assert browser.title == f"{NAME}, {holder} · stepjudge"
    assert "won, +25.00% in 3 pairs" in browser.texts("#match")[0]
    assert browser.texts(".run[open] td")[:4] == ["a", "1", "≤ 2", "pass"]
    assert browser.value("document.querySelector('.run td:last-child').textContent") == MARKUP
    text = browser.value("document.querySelector('#code pre').textContent")
    assert text == CODE.replace("\u202e", r"\u202e")
    assert browser.texts("#diff .added")[0].strip() == rf"# {MARKUP}\u202e"
    assert_sound(browser, width)

    browser.all(".brand")[0].click()
    browser.all("#seasons tbody tr:last-child a")[0].click()
    assert browser.texts(".eyebrow, #leaderboard b") == ["Season 1 · closed", "10.00%"]
    assert_sound(browser, width)


def test_the_policy_would_stop_a_script_that_got_in(browser, api, holder):
    browser.get(str(api.base_url))
    browser.execute_script(
        "const script = document.createElement('script');"
        "script.text = 'window.ran = true'; document.body.append(script)"
    )
    assert browser.value("window.ran") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_a_browser_gives_the_key_as_a_password(browser, api, app, holder):
    app.state.api_key = "sesame"
    browser.get(str(api.base_url.copy_with(username="anyone", password="sesame")))
    browser.all("#leaderboard a")[0].click()
    assert browser.texts("#code h2") == ["Code"]
    browser.get_log("browser")
