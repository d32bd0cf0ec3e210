"""A screenshot of the page, with real nodes of SmolLM2 and a real answer."""

import sys
import tempfile
from pathlib import Path

from browser import chromium, emulate
from demo import LONGEST_DOWNLOAD, MODEL
from local_swarm import LocalSwarm, SwarmError, wait_for

NODES = {"attic": "0:10", "laptop": "4:14", "kitchen": "10:20", "shed": "16:26", "studio": "20:30"}
QUESTION = "In one sentence, what do bees collect from flowers?"
WIDTH, LEAST_HEIGHT = 1240, 612
LARGEST_BYTES = 200_000


def photograph(swarm: LocalSwarm) -> bytes:
    for name, blocks in NODES.items():
        node = swarm.start(MODEL, name=name, blocks=blocks, threads=1, kv_cache_size="16MiB")
        node.wait_ready(timeout=LONGEST_DOWNLOAD)
    api = swarm.start_api(MODEL, threads=1).wait_ready(timeout=LONGEST_DOWNLOAD)
    with chromium(swarm.folder) as browser:

        def wait_until(condition: str) -> None:
            wait_for(condition, lambda: browser.execute_script(f"return {condition}"))

        # Without a GPU, animation would take the nodes' cores.
        emulate(browser, WIDTH, LEAST_HEIGHT, still=True)
        browser.get(f"http://{api.address}/")
        wait_until(f"document.querySelectorAll('.node.online').length == {len(NODES)}")
        browser.find_element("id", "message").send_keys(QUESTION + "\n")
        wait_until("document.querySelector('.pace') != null")
        wait_until("document.querySelector('.node:has(.lit) .share').textContent != '0%'")
        browser.execute_script("document.activeElement.blur()")
        hidden = browser.execute_script("return scroller.scrollHeight - scroller.clientHeight")
        emulate(browser, WIDTH, LEAST_HEIGHT + hidden, still=True)
        return bytes(browser.get_screenshot_as_png())


def main() -> None:
    try:
        with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
            picture = photograph(swarm)
    except SwarmError as error:
        sys.exit(f"error: {error}")
    if len(picture) > LARGEST_BYTES:
        sys.exit(f"error: the picture has {len(picture)} bytes, too many for the repository")
    Path(sys.argv[1]).write_bytes(picture)


if __name__ == "__main__":
    main()
