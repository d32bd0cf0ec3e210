"""The README's two commands, typed by an ordinary user in a Debian 12 with only git and sudo."""

import os
import subprocess

import pytest
from debian_root import DebianRoot, as_root, bootstrap
from manual import ROOT, example

HOURS = 3600


@pytest.fixture
def root(tmp_path):
    bundle = tmp_path / "floret.bundle"
    subprocess.run(["git", "-C", ROOT, "bundle", "create", "--quiet", bundle, "HEAD"], check=True)
    try:
        bootstrap(tmp_path / "bare", ["git", "sudo"])
        yield DebianRoot(tmp_path / "bare", tmp_path / "root", {"/srv/floret.bundle": bundle})
    finally:
        as_root("rm", "-rf", "--one-file-system", tmp_path / "bare", tmp_path / "root")


def test_the_demo_and_the_tests_pass(root):
    to_the_hub = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    for name in ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]:
        to_the_hub[name] = "/srv/authorities.crt"
    root.install("git clone --quiet /srv/floret.bundle floret")
    for command in example("README.md", "scripts/demo").splitlines():
        print(root.install(f"cd floret\n{command}", patience=3 * HOURS, **to_the_hub)[-2000:])
