"""Debian's Chromium, headless, for the page's test and its picture. It reaches only loopback."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from local_swarm import Json, SwarmError
from process_group import ProcessGroup
from selenium.webdriver import ChromeOptions
from selenium.webdriver.chromium.remote_connection import ChromiumRemoteConnection
from selenium.webdriver.common.proxy import Proxy, ProxyType
from selenium.webdriver.remote.client_config import ClientConfig
from selenium.webdriver.remote.webdriver import WebDriver

FLAGS = [
    "--headless",
    "--no-sandbox",  # Which root, and most containers, cannot have.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-breakpad",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find(program: str) -> str:
    if not (path := shutil.which(program)):
        raise SwarmError(f"cannot find {program}; run scripts/setup --test")
    return path


def port_of(driver: "subprocess.Popen[str]") -> int:
    for line in driver.stdout or []:
        if "started successfully" in line:
            return int(line.split()[-1].rstrip("."))
    raise SwarmError("chromedriver did not start")


@contextmanager
def chromium(folder: Path) -> Iterator[WebDriver]:
    """Starts the driver itself: Selenium's manager would download one, and report its use."""
    options = ChromeOptions()
    options.binary_location = find("chromium")
    for flag in [*FLAGS, f"--user-data-dir={folder / 'profile'}"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    environment = {**os.environ, "XDG_CONFIG_HOME": str(folder)}
    processes = ProcessGroup()
    try:
        command = [find("chromedriver"), "--port=0"]
        port = port_of(processes.spawn(command, stdout=subprocess.PIPE, env=environment))
        address = f"http://127.0.0.1:{port}"
        direct = ClientConfig(address, proxy=Proxy({"proxyType": ProxyType.DIRECT}), timeout=120)
        connection = ChromiumRemoteConnection(address, "goog", "chrome", client_config=direct)
        with WebDriver(connection, options=options) as browser:
            yield browser
    finally:
        processes.close()


def emulate(
    browser: WebDriver, width: int, height: int, dark: bool = False, still: bool = False
) -> None:
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [
        {"name": "prefers-color-scheme", "value": "dark" if dark else "light"},
        {"name": "prefers-reduced-motion", "value": "reduce" if still else "no-preference"},
    ]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def take_log(browser: WebDriver, kind: str) -> list[Json]:
    """The entries since the last call: of the console for "browser", else for "performance"."""
    return list(browser.execute("getLog", {"type": kind})["value"])
