"""A model's identity, against the recipe in docs/checkpoints.md."""

import hashlib
import re
from collections import defaultdict

import pytest
from checkpoint_probe import CONFIG, WEIGHTS, byte_ranges, random_arrays, write_model

ROLES = ["down_proj", "k_proj", "q_proj", "v_proj"]
INCIDENTAL = {
    "_name_or_path": "/somewhere",
    "dtype": "float32",
    "name_or_path": "elsewhere",
    "torch_dtype": "float32",
    "transformers.js_config": {"kv_cache_dtype": "float16"},
    "transformers_version": "5.17.0",
    "use_cache": False,
}


def blocks(count, size=1028):
    return random_arrays({f"layers.{i}.{role}": size for i in range(count) for role in ROLES})


def leaves(value, pointer=""):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")
    elif isinstance(value, bool):
        yield pointer, str(value).lower()
    elif isinstance(value, int | float):
        yield pointer, f"{value:.17g}"
    else:
        yield pointer, '"' + value if isinstance(value, str) else "null"


def evenly(names, count):
    return names if len(names) <= count else [names[i * len(names) // count] for i in range(count)]


def reference_digest(config, arrays):
    fields = ["floret-digest-1"]
    kept = {k: v for k, v in config.items() if k not in INCIDENTAL and not k.startswith("_")}
    for leaf in sorted(leaves(kept)):
        fields += leaf
    roles = defaultdict(list)
    for name, array in sorted(arrays.items()):
        fields += [name, f"F{8 * array.itemsize}", ",".join(map(str, array.shape))]
        roles[re.sub("[0-9]", "", name)].append(name)
    share = 512 if len(arrays) <= 512 else max(1, 512 // len(roles))
    encoded = [field.encode() for field in fields]
    for name in evenly([n for role in sorted(roles) for n in evenly(roles[role], share)], 512):
        data = arrays[name].tobytes()
        encoded.append(data[max(0, len(data) - 512) // 2 :][:512])
    framed = b"".join(b"%d:%s" % (len(field), field) for field in encoded)
    return hashlib.blake2b(framed, digest_size=16).hexdigest()


@pytest.mark.parametrize("count", [2, 128, 301])
def test_follows_the_recipe(probe, tmp_path, count):
    config = CONFIG | INCIDENTAL
    config |= {"eps": 1e-5, "rope": {"a/b": [1, 2.5, -3], "on": True}, "é": "ü", "n": None, "e": []}
    arrays = blocks(count)
    arrays["half"] = arrays.pop("layers.0.q_proj")[:6].astype("float16").reshape(2, 3)
    folder = write_model(tmp_path / "model", arrays, config=config)
    assert probe(folder, "digest") == [reference_digest(config, arrays)]


def test_is_bounded_even_when_every_tensor_has_its_own_role(hub, probe, tmp_path):
    arrays = random_arrays({chr(0x100 + i): 1024 for i in range(700)})
    folder = write_model(tmp_path / "model", arrays)
    hub.add("org/model", folder)
    assert probe("org/model", "digest") == [reference_digest(CONFIG, arrays)]
    assert hub.bytes_served(WEIGHTS) == byte_ranges(folder / WEIGHTS)[""][1] + 512 * 512


def test_does_not_depend_on_source_sharding_or_incidental_keys(hub, probe, tmp_path):
    arrays = blocks(3)
    single = write_model(tmp_path / "single", arrays)
    sharded = write_model(tmp_path / "sharded", arrays, shards=5, config=INCIDENTAL | CONFIG)
    hub.add("org/single", single)
    hub.add("org/sharded", sharded)
    for model in (single, sharded, "org/single", "org/sharded"):
        assert probe(model, "digest") == [reference_digest(CONFIG, arrays)]


@pytest.mark.parametrize("role", ROLES)
def test_tells_apart_a_fine_tune_of_one_role_in_a_large_model(probe, tmp_path, role):
    arrays = blocks(512, size=16)  # One stride over these names would see a single role.
    tuned = {name: array + 1e-3 * name.endswith(role) for name, array in arrays.items()}
    base = probe(write_model(tmp_path / "base", arrays), "digest")
    assert probe(write_model(tmp_path / "tuned", tuned), "digest") != base


def test_is_sampled_once_for_all_processes_and_later_starts(hub, probe, tmp_path):
    arrays = blocks(4, size=1 << 16)
    folder = write_model(tmp_path / "model", arrays)
    hub.add("org/model", folder)
    expected = [reference_digest(CONFIG, arrays)]
    for process in [probe.start("org/model", "digest") for _ in range(3)]:
        assert probe.finish(process) == expected
    assert hub.bytes_served(WEIGHTS) == byte_ranges(folder / WEIGHTS)[""][1] + 16 * 512

    hub.forget_traffic()
    probe.environment["HF_HUB_OFFLINE"] = "1"
    assert probe("org/model", "digest") == expected
    assert not hub.requests
