"""The dashboard and the report, in headless Chromium."""

import csv
import json
import re
import signal

import pytest
from harness import run, wait_for
from web import AWKWARD, HTTP, chromium, url_of

pytestmark = [pytest.mark.slow, pytest.mark.needs("selenium", "chromedriver")]


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path) as made:
        yield made


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return browser.execute_script(script, selector)


def wait_text(browser, selector, text):
    wait_for(lambda: text in " ".join(texts(browser, selector)), f"{text} in {selector}")


def assert_sound(browser):
    assert not texts(browser, "img")
    assert not browser.get_log("browser")
    markup = browser.execute_script("return document.querySelector('main').outerHTML")
    assert not [word for word in ("NaN", "undefined", "null", "Infinity") if word in markup]


def test_a_newcomer_shows_the_whole_run_and_follows_its_kills(cluster, browser):
    options = ("--nodes", "1:3", "--job-id", AWKWARD, "--set", "epochs=1000")
    first = cluster.start(*options, name=AWKWARD)
    first.wait_event("evaluation")
    second = cluster.start(*options)
    second.wait_training(2)
    first.kill()
    late = cluster.start(*options, *HTTP)
    browser.get(url_of(late))
    wait_text(browser, "#events", f"node {AWKWARD} died")
    assert texts(browser, "#job") == [AWKWARD]
    assert "top1" in texts(browser, "#scores-key")[0]
    curve = browser.execute_script("return document.querySelector('#loss polyline').points.length")
    assert curve >= 16

    late.wait_training(2)
    second.kill_worker()
    wait_text(browser, "#events", f"worker 0 of node {second.name} was killed")
    # The kill shows before the new worker does, and meanwhile the speeds may be the old group's.
    wait_for(lambda: len(texts(browser, "#timeline .span")) >= 4, "the new worker's span")
    wait_text(browser, "#figures", "2 recoveries")
    wait_for(lambda: len(list(filter(str.strip, speeds(browser)))) == 2, "both ranks' speeds")
    assert sorted(texts(browser, "#ranks .name")) == [second.name, late.name]
    assert texts(browser, "#timeline .wash")
    assert_sound(browser)
    asked = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"] for entry in asked} == {url_of(late) + "dashboard.json"}

    for node in (late, second):
        node.signal(signal.SIGTERM)
    wait_text(browser, "#state", "no contact")
    for node in (late, second):
        node.wait_exit(75)
    tables = list((cluster.work / "metrics").glob("*.csv"))
    assert tables
    for path in tables:
        for row in list(csv.reader(path.open()))[1:]:
            assert all(re.fullmatch(r"[-+.e\d]*", cell) for cell in row)


def speeds(browser):
    return [text.strip("\N{EN DASH}") for text in texts(browser, "#ranks td.number:last-child")]


def test_a_report_stands_alone_whatever_the_events_hold(tmp_path, finished, browser):
    hostile = "</script><img src=x>"
    lines = (finished / "events/local.jsonl").read_text().splitlines()
    time = json.loads(lines[-1])["time"]
    lines[3:3] = ['{"time": 1', "[]", "x" * 3_000_000, '{"time": "soon", "event": "step"}']
    lines.append(json.dumps({"time": time, "event": "error", "message": hostile}))
    (tmp_path / "run/events/folder.jsonl").mkdir(parents=True)
    (tmp_path / "run/events/local.jsonl").write_text("\n".join(lines) + '\n{"time": 17')
    run("elastic-ctl", "report", "--work-dir", "run", cwd=tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    assert texts(browser, "#state") == ["finished"]
    assert "32of 32, in epoch 2" in texts(browser, "#figures")[0]
    assert browser.execute_script("return shown.timeline.loss.map(point => point[0])") == [
        *range(1, 33)
    ]
    assert hostile in texts(browser, "#events")[0]
    assert len(texts(browser, "#timeline .span")) == 1
    assert_sound(browser)


def test_a_quarantine_is_shown_with_its_reason(toy, browser):
    (first,) = toy.start_group(1, "--nodes", "1:2", *HTTP)
    toy.start("--nodes", "1:2", name=AWKWARD, TOY_NAN_FROM=1)
    browser.get(url_of(first))
    wait_text(browser, "#notices", f"Node {AWKWARD} is quarantined for another")
    wait_text(browser, "#events", f"node {AWKWARD} is quarantined for 1")
    wait_text(browser, "#ranks", "quarantined")
    assert "lost worker 0" in " ".join(texts(browser, "#notices"))
    assert not texts(browser, "img")
    assert not browser.get_log("browser")
