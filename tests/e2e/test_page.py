"""The page of `floret api`, in Chromium, against real nodes."""

import json
import re
from urllib.request import ProxyHandler, build_opener

import pytest
from arithmetic import IS_EXACT
from browser import chromium, emulate, take_log
from chat_models import Reciter, with_template
from fake_hub import FakeHub
from local_swarm import wait_for
from safetensors.torch import load_file, save_file
from selenium.webdriver import Keys
from swarm_tools import BRISK

NAME = "<img src=x onerror=alert(1)><b>é&amp;"
MARKUP = '<img src="/stolen" onerror="alert(2)"> <script>alert(3)</script> &lt;3'
FENCED = "<u>underlined</u>"
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{% endfor %}"
    "{{ '<|eom_id|>' if messages[-1].content == 'Go on' else '<|python_tag|>' }}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Two blocks. It answers "Go on" without end, and all else with markup."""
    folder = tmp_path_factory.mktemp("page")
    scripts = {
        "markup": ["<|python_tag|>", f"{MARKUP}\n```html\n{FENCED}\n```"],
        "endless": ["<|eom_id|>", b"on", b" and "],
    }
    reciter = Reciter(folder / "reciter", scripts)
    file = reciter.folder / "model.safetensors"
    weights = load_file(file)
    _, first, last = reciter.ids["endless"]
    unit = weights["model.embed_tokens.weight"][last].argmax()
    successors = weights["lm_head.weight"][:, unit]
    certain = successors.max()
    successors.zero_()[first] = certain
    save_file(weights, file)
    return with_template(reciter.folder, folder / "parrot", TEMPLATE)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


class Page:
    def __init__(self, browser, api):
        self.browser = browser
        self.url = f"http://{api.address}/"
        browser.get("about:blank")
        for kind in ("browser", "performance"):
            take_log(browser, kind)
        emulate(browser, 1280, 800)
        browser.get(self.url)

    def each(self, selector, value):
        """Of the visible elements `e`, read at one moment."""
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += f".filter((e) => e.checkVisibility()).map((e) => {value})"
        return self.browser.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def wait(self, selector, text=""):
        def found():
            return [each for each in self.texts(selector) if text in each]

        return wait_for(f"{selector} to show {text!r}", found)[0]

    def element(self, selector):
        self.wait(selector)
        return self.browser.find_element("css selector", selector)

    def say(self, message):
        self.element("#message").send_keys(message, Keys.ENTER)

    def copies(self):
        return self.each(".copies i", "Number(e.style.getPropertyValue('--copies'))")

    def route(self):
        return self.each(".journey li[title]", "e.title")

    def lit(self):
        return self.each(".node:has(.lit)", "e.dataset.key")

    def overflowing(self):
        """What reaches past the window, or scrolls sideways."""
        too_wide = (
            "(e.getBoundingClientRect().right > innerWidth || e.scrollWidth > e.clientWidth && "
            "(e.matches('html') || getComputedStyle(e).overflowX == 'auto')) && e.outerHTML"
        )
        return [each[:80] for each in self.each("*", too_wide) if each]

    def requests(self):
        entries = take_log(self.browser, "performance")
        events = [json.loads(entry["message"])["message"] for entry in entries]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"] for event in sent]


def test_a_chat_shows_its_route_and_markup_stays_text(swarm, model, browser):
    first = swarm.start(model, blocks="0:1", name=NAME, **BRISK).wait_ready()
    second = swarm.start(model, blocks="1:2", name="W" * 64, **BRISK).wait_ready()
    swarm.start(name="gate").wait_ready()
    page = Page(browser, swarm.start_api(model, model_name="<i>m</i>", threads=1).wait_ready())
    page.wait("#pulse", "3 nodes")
    page.wait(".verdict", "all 2 blocks served")
    assert page.texts(".node bdi") == [NAME, "W" * 64, "gate"]
    assert page.texts("#model") == ["<i>m</i>"]
    assert page.lit() == []

    question = "<h1>Hello</h1>" + "o" * 200
    page.say(question)
    page.wait(".pace", "tokens/s")
    assert page.texts(".question") == [question]
    assert page.texts(".answer") == [MARKUP + FENCED]
    assert page.texts(".answer *") == page.texts(".answer pre") == [FENCED]
    assert page.route() == page.lit() == [first.address, second.address]
    assert page.texts(".journey bdi") == [NAME, "W" * 64]
    times = page.texts(".journey .time")  # Each hop's, and the network's.
    assert [bool(re.fullmatch(r"[\d.]+ m?s", time)) for time in times] == [True] * 3
    assert browser.find_elements("css selector", "main :is(img, script, b, u, h1), #model i") == []

    page.say("Again")
    wait_for("a second answer", lambda: len(page.texts(".pace")) == 2)
    requests = page.requests()
    sent = json.loads([each for each in requests if each["method"] == "POST"][-1]["postData"])
    history = [question, f"{MARKUP}\n```html\n{FENCED}\n```", "Again"]
    assert [message["content"] for message in sent["messages"]] == history
    urls = {each["url"] for each in requests}
    assert {url for url in urls if not url.startswith(page.url) or "stolen" in url} == set()
    assert take_log(browser, "browser") == []

    emulate(browser, 320, 640, dark=True)
    page.element(".node summary").click()
    page.wait(".node dd", first.address)
    assert page.overflowing() == []
    page.element("#views [value=chat]").click()
    page.wait(".answer")
    assert page.overflowing() == []

    page.element("#restart").click()
    assert page.texts(".turn") == []


def test_the_map_and_an_answer_follow_the_death_of_nodes(swarm, model, browser):
    # Each step waits for company that never comes, so the context lasts for minutes.
    first = swarm.start(model, blocks="0:1", min_batch_size=2048, max_batch_wait="500ms", **BRISK)
    first.wait_ready()
    replicas = {node.address: node for node in swarm.serve(model, ["1:2", "1:2"], **BRISK)}
    api = swarm.start_api(model, threads=1, timeout="3s").wait_ready()
    page = Page(browser, api)
    wait_for("the replicas", lambda: page.copies() == [1, 2])

    page.say("Go on")
    busy = replicas.pop(wait_for("a route", page.route)[1])
    (spare,) = replicas.values()
    busy.kill()
    outcome = "Not a bit" if IS_EXACT else "The new node computes"
    page.wait(".recovery", f"Rerouted around {busy.arguments['name']}. {outcome}")
    page.wait(".answer .seam")
    page.wait(".node.lost", busy.arguments["name"])
    assert page.copies() == [1, 1]
    assert page.route() == page.lit() == [first.address, spare.address]
    page.element("#send").click()
    page.wait(".ending", "Stopped")
    assert re.fullmatch(r"(on and )*(on)?", page.texts(".answer")[0])
    wait_for("the nodes to be idle", lambda: not swarm.busy_nodes())

    spare.kill()
    page.wait(".verdict", "1 of 2 blocks missing")
    assert page.copies() == [1, 0]
    page.wait(".model .notice", "Nobody serves blocks 1:2")
    page.say("Hello")
    page.wait(".turn .notice", "1:2")
    assert page.each("#message", "e.value") == ["Hello"]

    api.kill()
    page.wait("#outage", "does not answer")


# Blocks load in no fixed order, so the one that is on the disk may wait behind the other.
@pytest.mark.parametrize("on_disk", ["0:1", "1:2"])
def test_a_loading_node_shows_how_far_it_is(swarm, model, browser, on_disk):
    swarm.serve(model, ["0:2"], **BRISK)
    page = Page(browser, swarm.start_api(model, threads=1).wait_ready())
    with FakeHub() as hub:
        hub.add("org/parrot", model)
        swarm.environment |= hub.environment(swarm.folder) | {
            "FLORET_HOME": swarm.environment["FLORET_HOME"]
        }
        swarm.start("org/parrot", blocks=on_disk, **BRISK).wait_ready().kill()
        _, begin, end = hub.served[-1]
        block = end - begin
        stall = hub.inject(at_least=block, cut_after=block * 3 // 4, hold=True)
        swarm.start("org/parrot", blocks="0:2", **BRISK)
        # The download counts for 95% of the way.
        page.wait(".node.joining .state", "joining 71% · blocks 0:2")
        assert page.each(".joining .held", "e.matches('.loaded')") == [True, False]
        stall.release.set()
        wait_for("it to be online", lambda: page.copies() == [2, 2])


def test_it_asks_for_the_key(swarm, model, browser):
    swarm.serve(model, ["0:2"], **BRISK)
    keys = swarm.folder / "keys"
    keys.write_text("sesame\n")
    page = Page(browser, swarm.start_api(model, api_key_file=keys, threads=1).wait_ready())
    page.element("#key").send_keys("barley", Keys.ENTER)
    page.wait("#refusal", "does not know")
    assert page.texts(".node") == []
    page.element("#key").send_keys("sesame", Keys.ENTER)
    page.wait(".verdict", "served")
    browser.refresh()
    page.say("Hello")
    page.wait(".answer", MARKUP)

    with build_opener(ProxyHandler({})).open(page.url) as response:
        policy = response.headers["Content-Security-Policy"].split("; ")
        assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
