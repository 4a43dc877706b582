"""The server's page, in a real Chromium."""

import os
import shutil

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver import Keys

from tests.serving import running, until

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and its driver")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage
--window-size=900,1000""".split()
MARKUP = "<img src=x onerror=document.title='run'>"
DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[1])], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


@pytest.fixture(scope="module")
def server(bundle):
    with running("--model", bundle.folder, "--workers", 1, CWATR_TOKEN="sesame") as server:
        yield server


@pytest.fixture(scope="module")
def browser(server):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    for flag in [*FLAGS, only_loopback, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as browser:
        server.await_line("ready")
        yield browser


@pytest.fixture
def page(browser, server, photos):
    """Finds elements, on a page that has been given the token and shows a cat."""

    def find(name):
        return browser.find_element("id", name)

    browser.get(server.url)
    find("file").send_keys(str(photos["cat"]))
    until(find("token").is_displayed)
    find("token").send_keys("sesame", Keys.ENTER)
    until(find("result").is_displayed)
    yield find
    assert browser.title == "cwatr"
    assert not [x for x in browser.get_log("browser") if x["source"] != "network"]


def test_boxes_lie_on_the_upright_picture(page, browser, captioner, photos, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.open(photos["motorcycle"]).rotate(90, expand=True).save(
        file := tmp_path / "turned.jpg", exif=exif
    )
    page("detail").send_keys("rich")
    page("file").send_keys(str(file))
    until(lambda: page("status").text.startswith("turned.jpg, score"))
    result = captioner.caption(file, detail="rich")
    assert page("caption").text == result.text
    marks = browser.find_elements("tag name", "mark")
    assert [x.text for x in marks] == [x.text for x in result.mentions] != []
    assert page("picture").is_displayed()
    picture, boxes = page("picture").rect, browser.find_elements("class name", "box")
    scale = result.size[0] / picture["width"]
    for box, found in zip(boxes[-len(result.objects) :], result.objects, strict=True):
        x, y = (box.rect[axis] - picture[axis] for axis in "xy")
        corners = x, y, x + box.rect["width"], y + box.rect["height"]
        assert [each * scale for each in corners] == pytest.approx(found.box, abs=3)


def test_names_captions_and_errors_stay_text(page, browser):
    page("names").send_keys("a & b", Keys.ENTER)
    until(lambda: "has no lexicon" in page("status").text)
    assert not page("result").is_displayed()
    page("names").clear()
    browser.execute_script(DROP, MARKUP, [1, 2, 3])
    until(lambda: page("status").text.startswith(f"{MARKUP}: not a picture"))
    found = {"label": MARKUP, "box": [0, 0, 9, 9], "score": 1, "attributes": [MARKUP]}
    mention = found | {"text": MARKUP, "start": 2, "end": 2 + len(MARKUP), "objects": [0]}
    record = {"text": f"\N{CAT} {MARKUP} {MARKUP}", "score": 1, "size": [9, 9]}
    browser.execute_script(
        "show(arguments[0])", record | {"objects": [found], "mentions": [mention]}
    )
    assert page("caption").text == record["text"]
    assert browser.find_elements("tag name", "img") == [page("picture")]


def test_a_format_that_the_browser_lacks_still_gets_its_boxes(page, browser, photos, tmp_path):
    Image.open(photos["cat"]).save(file := tmp_path / "cat.tif")
    page("file").send_keys(str(file))
    until(page("note").is_displayed)
    assert "cat" in page("caption").text
    assert browser.find_element("class name", "box").is_displayed()


def test_a_page_of_another_origin_is_refused(browser, server):
    browser.get(f"http://localhost:{server.port}/health")  # it has no policy that would stop this
    post = (
        "return fetch(arguments[0], { method: 'POST', mode: 'no-cors', body: 'x' }).then(() => 0)"
    )
    browser.execute_script(post, f"{server.url}/v1/caption")
    refused = 'cwatr_requests_total{status="403"}'
    assert server.metric(refused, {"Authorization": "Bearer sesame"}) == 1
    browser.get_log("browser")
