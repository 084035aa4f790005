"""Clients of an agent's --http."""

import contextlib
import re
import shutil
import urllib.error
import urllib.request

from harness import PATIENCE_S

HTTP = ("--http", "127.0.0.1:0")
# It would be a tag, a label's end, a formula or an escape wherever it were not treated as text.
AWKWARD = '=1,"a"\\<img src=x onerror=alert(1)><!--'


def url_of(node):
    return node.wait_until(lambda: re.search(r"dashboard is at (\S+)", node.output), "a URL")[1]


def get(node, path, **request):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(
            urllib.request.Request(url_of(node) + path, **request), None, PATIENCE_S
        )
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.read().decode()


@contextlib.contextmanager
def chromium(folder, width=1400, height=1000):
    from selenium import webdriver  # which the quick tests do without

    driver = shutil.which("chromedriver")
    options = webdriver.ChromeOptions()
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    options.ignore_local_proxy_environment_variables()
    for option in (
        *("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"),
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"user-data-dir={folder}/browser",
        f"window-size={width},{height}",
    ):
        options.add_argument(f"--{option}")
    with webdriver.Chrome(
        options=options, service=webdriver.chrome.service.Service(driver)
    ) as made:
        yield made
