"""Revisions, tokens, caches and mirrors: the Hub's conventions."""

import subprocess
import sys

import pytest
from checkpoint_probe import WEIGHTS, random_arrays, summary, write_model

MODEL = "org/model"
ARRAYS = random_arrays({"a": 4096, "b": 4096})
A = summary(ARRAYS["a"])


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "model", ARRAYS)


@pytest.fixture(autouse=True)
def commit(hub, folder):
    return hub.add(MODEL, folder)


def test_opens_branches_commits_and_one_part_names(hub, probe, commit, tmp_path):
    arrays = random_arrays({"a": 4096}, seed=1)
    other = write_model(tmp_path / "other", arrays)
    proposal = hub.add(MODEL, other, branch="refs/pr/1")
    short = hub.add("gpt2", other)
    actions = ("name", "revision", "tensor=a")
    assert probe(f"{MODEL}@{commit}", *actions) == [MODEL, commit, A]
    assert probe(MODEL, *actions) == [MODEL, commit, A]
    assert probe(f"{MODEL}@refs/pr/1", *actions) == [MODEL, proposal, summary(arrays["a"])]
    assert probe("gpt2", *actions) == ["gpt2", short, summary(arrays["a"])]

    hub.add(MODEL, other)
    assert probe(MODEL, "tensor=a") == [summary(arrays["a"])]


def test_a_tokenizer_needs_no_config_or_weights(hub, probe, tmp_path):
    folder = tmp_path / "tokenizer"
    folder.mkdir()
    (folder / "tokenizer.json").write_text("{}")
    (folder / "empty.txt").touch()
    hub.add("org/tokenizer", folder)
    for model in (folder, "org/tokenizer"):
        assert probe(model, "read=tokenizer.json", "read=empty.txt", "read=no") == ["{}", "", None]


def test_a_cached_commit_needs_no_network(hub, probe, commit):
    expected = probe(MODEL, "tensor=a", "digest", "end_tokens")
    hub.forget_traffic()
    assert probe(f"{MODEL}@{commit}", "tensor=a", "digest", "end_tokens") == expected
    assert not hub.requests


def test_offline_uses_the_cache_and_names_what_it_lacks(hub, probe):
    probe(MODEL, "tensor=a")
    hub.forget_traffic()
    probe.environment["HF_HUB_OFFLINE"] = "True"
    assert probe(MODEL, "tensor=a") == [A]
    assert "HF_HUB_OFFLINE" in probe.error(2, MODEL, "tensor=b")
    assert "HF_HUB_OFFLINE" in probe.error(2, "org/other", "config")
    assert not hub.requests


def test_carries_on_without_retries_when_the_hub_is_down(hub, probe, commit):
    probe(MODEL, "tensor=a")
    hub.close()
    assert probe(MODEL, "revision", "tensor=a", "read=unknown") == [commit, A, None]
    assert "using the cached copy" in probe.stderr
    assert "trying again" not in probe.stderr


def test_a_hub_that_is_down_is_an_error_when_nothing_is_cached(hub, probe):
    hub.close()
    assert "check the network and HF_ENDPOINT" in probe.error(1, MODEL, "config")


@pytest.mark.parametrize("offline", ["0", "1"])
def test_reuses_the_cache_of_the_hubs_own_client(hub, probe, folder, tmp_path, offline):
    cache = tmp_path / "huggingface" / "hub"
    hub.cdn = False
    download = f"""from huggingface_hub import hf_hub_download
for file in ("config.json", "{WEIGHTS}"): hf_hub_download("{MODEL}", file)"""
    subprocess.run([sys.executable, "-c", download], env=probe.environment, check=True)
    before = sorted(cache.rglob("*"))
    hub.forget_traffic()
    probe.environment |= {"HF_HUB_CACHE": "", "HF_HUB_OFFLINE": offline}
    assert probe(MODEL, "tensor=a", "digest") == [A, *probe(folder, "digest")]
    assert not hub.served
    assert sorted(cache.rglob("*")) == before


@pytest.mark.parametrize("source", ["variable", "utf-8", "utf-8-sig", "utf-16"])
def test_the_token_goes_to_the_hub_and_not_to_the_cdn(hub, probe, tmp_path, source):
    hub.token = "hf_test"
    if source == "variable":
        probe.environment["HF_TOKEN"] = "hf_test"
    else:
        del probe.environment["HF_TOKEN_PATH"]
        (tmp_path / "huggingface").mkdir()
        (tmp_path / "huggingface" / "token").write_text("# Mine.\r\nhf_test\r\n", encoding=source)
    assert probe(MODEL, "tensor=a") == [A]
    seen = {(request.at_cdn, request.authorization) for request in hub.requests}
    assert seen == {(False, "Bearer hf_test"), (True, None)}


def test_a_redirect_that_is_followed_at_once_drops_the_token_too(hub, probe, commit):
    probe.environment["HF_TOKEN"] = "hf_test"
    location = f"{hub.cdn_url}/{MODEL}/resolve/{commit}/config.json?{hub.signature}"
    hub.inject(file="config.json", at_least=1, status=307, headers={"Location": location})
    assert "llama" in probe(MODEL, "read=config.json")[0]
    assert [request.authorization for request in hub.requests if request.at_cdn] == [None]


def test_follows_a_renamed_model_but_not_a_loop(hub, probe, commit):
    target = {"Location": f"/{MODEL}/resolve/main/config.json"}
    hub.inject(file="/old/resolve/main/config.json", status=307, headers=target)
    assert probe("old", "revision") == [commit]
    hub.inject(status=307, headers=target, times=100)
    assert "redirects more than" in probe.error(1, MODEL, "revision")


def test_refusals_name_the_cause_and_the_remedy(hub, probe):
    assert "no such model, revision or" in probe.error(2, "org/typo", "config")
    assert "no such revision" in probe.error(2, f"{MODEL}@typo", "config")
    assert "no such revision" in probe.error(2, f"{MODEL}@{'0' * 40}", "config")
    hub.token = "hf_test"
    assert "gated; accept its terms on its page, and set HF_TOKEN" in probe.error(2, MODEL, "name")
    probe.environment["HF_TOKEN"] = "hf_wrong"
    assert "check that the token" in probe.error(2, MODEL, "name")
    assert "hf_wrong" not in probe.stderr


@pytest.mark.parametrize(("name", "value"), [("HF_ENDPOINT", "nonsense"), ("HF_TOKEN", "a\nb")])
def test_a_bad_setting_is_named(probe, name, value):
    probe.environment[name] = value
    assert name in probe.error(2, MODEL, "name")


@pytest.mark.parametrize("missing_status", [403, 404])
@pytest.mark.parametrize("lacks", ["api", "commit_header"])
def test_works_with_a_mirror_that_knows_only_main(hub, probe, tmp_path, missing_status, lacks):
    commit = hub.add("org/sharded", write_model(tmp_path / "sharded", ARRAYS, shards=2))
    hub.cdn = hub.serves_commits = hub.error_codes = False
    hub.missing_status = missing_status
    setattr(hub, lacks, False)
    assert probe("org/sharded", "revision", "tensor=a") == [commit, A]
    assert f"HTTP {missing_status}" in probe.error(2, "org/typo", "config")


def test_such_a_mirror_serves_a_commit_only_while_main_is_at_it(hub, probe, commit, tmp_path):
    hub.cdn = hub.serves_commits = hub.error_codes = False
    assert probe(f"{MODEL}@{commit}", "tensor=a") == [A]
    hub.add(MODEL, write_model(tmp_path / "newer", random_arrays({"a": 4096, "b": 4096}, seed=1)))
    assert "HTTP 404" in probe.error(2, f"{MODEL}@{commit}", "tensor=b")
