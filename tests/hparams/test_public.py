"""What a validator publishes of its settings, and what a miner's machine takes from one."""

import json

import pytest

from stepjudge.contract.errors import ConfigError
from stepjudge.hparams.file import all_keys, load_hparams
from stepjudge.hparams.public import PRIVATE, PUBLIC_KEYS, adopt, publish
from stepjudge.hparams.settings import Resources
from tests.support import ROOT, hparams, settings

NAMES = ("benchmark_model_name", "benchmark_tokenizer_name", "benchmark_dataset_name")


def adopted(values, notes=None):
    return adopt(values, "the server", [].append if notes is None else notes.append)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("hparams/*.json")))
def test_a_bundled_benchmark_arrives_as_it_left(name):
    own = load_hparams(name)
    apart = {"notes": True, "docker": {"memory_limit"}}  # The latter depends on this machine.
    assert adopted(publish(own)).model_dump(exclude=apart) == own.model_dump(exclude=apart)


def test_every_setting_of_a_run_is_public_but_these():
    of_a_run = {
        key
        for key, field in all_keys()
        if field.description and not field.description.startswith("Competition:")
    }
    assert of_a_run - PUBLIC_KEYS == {
        *("benchmark_master_seed", "docker.gpu_ids", "host_timeout", "notes"),
        *("reference.cache_size", "storage.database_url"),
    }


def test_no_secret_or_path_is_published():
    config = {"_name_or_path": "SECRET", "sub": [{"file": "/SECRET/a", "size": 3}, "~/SECRET"]}
    own = hparams(
        **dict(zip(NAMES, ("/SECRET/model", "~/SECRET", "./SECRET.txt"), strict=True)),
        benchmark_model_config=config,
        known_file="/SECRET/train.py",
        notes="SECRET",
        basilica={"token": "SECRET"},
        verification={"timer_divergence_threshold": "SECRET"},
        docker={"gpu_ids": ["GPU-SECRET"]},
        review={"url": "https://SECRET.example/v1", "model": "SECRET"},
        storage={"database_url": "postgresql://a:SECRET@db/x"},
    )
    values = publish(own)
    assert "SECRET" not in json.dumps(values)
    assert [values[key] for key in NAMES] == [PRIVATE] * 3
    assert values["benchmark_model_config"]["sub"] == [{"size": 3}]
    with pytest.raises(ConfigError, match="a path on the validator's host"):
        adopted(values)


@pytest.mark.parametrize("key", NAMES)
@pytest.mark.parametrize("name", ["/home/ada/notes", "~/notes", "../notes", "notes", "json", "a/b"])
def test_a_server_does_not_choose_what_is_read_or_fetched(key, name, monkeypatch):
    monkeypatch.setenv("STEPJUDGE_TRUSTED_NAMES", "a/bc,b")
    with pytest.raises(ConfigError, match=f"{key} is .* STEPJUDGE_TRUSTED_NAMES"):
        adopted(settings(**{key: name}))


def test_the_miner_can_trust_a_repository(monkeypatch):
    monkeypatch.setenv("STEPJUDGE_TRUSTED_NAMES", "a/b, c/d")
    assert adopted(settings(benchmark_model_name="c/d")).benchmark_model_name == "c/d"


def test_a_server_does_not_choose_where_to_write_or_how_much_to_risk():
    limits = dict.fromkeys(("memory_limit", "shm_size", "scratch_size", "output_limit"), "900t")
    values = settings(
        storage={"database_url": "sqlite:///elsewhere.db"},
        reference={"cache_size": "1m"},
        known_file="notes.txt",
        docker=limits | {"process_limit": 10**9, "gpu_ids": [3]},
        static_check={"allowed": ["os"]},
        benchmark_model_config={"attn_implementation": "a/kernel", "_attn_implementation": "x"},
    )
    notes = []
    found, usual = adopted(values, notes), hparams()
    for key in ("storage", "reference", "known_file", "benchmark_model_config"):
        assert getattr(found, key) == getattr(usual, key)
    most = Resources()
    assert found.docker.memory_limit <= most.memory_limit
    assert found.docker.model_copy(update={"memory_limit": most.memory_limit}) == most
    ignored, exempt, lowered = notes
    assert "gpu_ids" in ignored and exempt.endswith(": os.") and "docker.process_limit" in lowered
