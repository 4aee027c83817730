"""Run as a module, this rewrites the generated end of docs/hparams.md."""

import json
import re

import pytest

from stepjudge.benchmark.assets import prepare_assets
from stepjudge.benchmark.model import describe_shapes
from stepjudge.benchmark.shapes import model_shapes
from stepjudge.contract.errors import ConfigError
from stepjudge.hparams.file import all_keys, load_hparams, unused_keys
from stepjudge.hparams.settings import Hparams, Size
from stepjudge.judge.prepared_benchmark import task_of
from tests.support import ROOT, STARTERS, cli, hparams, settings

PAGE = ROOT / "docs" / "hparams.md"
REGENERATE = ".venv/bin/python -m tests.hparams.test_hparams"

CRUSADES_USED = {
    "evaluation_runs": 2,
    "eval_steps": 20,
    "eval_timeout": 3600,
    "min_success_rate": 0.3,
    "benchmark_model_name": "Qwen/Qwen2.5-7B",
    "benchmark_tokenizer_name": "google/gemma-3-27b-it",
    "benchmark_dataset_name": "HuggingFaceFW/fineweb",
    "benchmark_dataset_split": "train",
    "benchmark_data_samples": 10000,
    "benchmark_master_seed": 42,
    "benchmark_sequence_length": 1024,
    "benchmark_batch_size": 16,
    "docker": {"num_gpus": 4, "memory_limit": "320g", "shm_size": "64g"},
    "verification": {
        "max_loss_difference": 0.4,
        "min_params_changed_ratio": 0.75,
        "weight_relative_error_max": 0.015,
    },
    "mfu": {"gpu_peak_tflops": 312.0, "max_plausible_mfu": 85.0, "min_mfu": 50.0},
    "adaptive_threshold": {
        "base_threshold": 0.01,
        "decay_percent": 0.05,
        "decay_interval_blocks": 100,
    },
    "block_time": 12,
    "min_blocks_between_commits": 360,
}
CRUSADES_UNUSED = {
    "netuid": 3,
    "burn_rate": 0.95,
    "burn_uid": 1,
    "set_weights_interval_blocks": 100,
    "reveal_blocks": 100,
    "code_fetch_timeout": 30,
    "max_evaluated_urls": 1000,
    "payment": {"enabled": True, "fee": 1},
    "basilica": {"image": "evaluator", "gpu_models": ["A100"]},
}
CRUSADES = {
    **CRUSADES_USED,
    **CRUSADES_UNUSED,
    "verification": CRUSADES_USED["verification"] | {"timer_divergence_threshold": 0.05},
    "storage": {"database_url": "sqlite:///verdicts.db"},
}


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **overrides):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "mine.json").write_bytes(data)
        return load_hparams(str(tmp_path / "mine.json"), **overrides)

    return write_and_load


@pytest.fixture
def refusal(load):
    def message(content, **overrides):
        with pytest.raises(ConfigError) as caught:
            load(content, **overrides)
        assert caught.value.code == "invalid_hparams"
        return caught.value.message

    return message


def test_a_crusades_file_is_a_cuda_benchmark(load):
    loaded = load(CRUSADES)
    assert (loaded.device, loaded.dtype, loaded.link) == ("cuda", "bfloat16", "pcie")
    assert (loaded.benchmark_model_init, loaded.gradient_checkpointing) == ("random", True)
    assert (loaded.ranks, loaded.docker.memory_limit) == (4, 320 * 1024**3)
    assert loaded.replica_tokens == 327_680


def test_a_crusades_file_gets_one_notice_of_its_unused_keys(tmp_path):
    (tmp_path / "hparams.json").write_text(json.dumps(CRUSADES))
    done = cli("check", STARTERS / "train_fsdp.py", "--hparams", tmp_path / "hparams.json")
    assert done.returncode == 0
    (notice,) = done.stderr.splitlines()
    named = notice.rpartition(": ")[2].removesuffix(".").split(", ")
    assert set(named) == {*CRUSADES_UNUSED, "verification.timer_divergence_threshold"}


def test_the_production_file_has_crusades_values(load):
    assert load_hparams("hparams").model_copy(update={"notes": None}).model_dump() == (
        load(CRUSADES_USED).model_dump()
    )


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("hparams/*.json")))
def test_a_bundled_benchmark_loads_without_a_notice_and_is_documented(name):
    assert list(unused_keys(load_hparams(name))) == []
    assert f"| `{name}`" in PAGE.read_text()


def test_a_bundled_variant_differs_only_as_documented():
    changes = {"dtype": "bfloat16", "benchmark_model_config": {"initializer_range": 0.004}}
    assert settings("cpu-bf16", notes=None) == settings("cpu", notes=None, **changes)


def test_production_is_crusades_task_with_no_download_and_no_tight_threshold(
    tmp_path,
):
    production, crusades = load_hparams("production"), load_hparams("hparams")
    ours = describe_shapes(
        task_of(production, own := prepare_assets(production, tmp_path)), own.model
    )
    theirs = describe_shapes(task_of(crusades, hub := model_shapes(crusades, tmp_path)), hub.model)

    assert (ours, ours.vocab_size) == (theirs, 262_145)
    assert production.replica_tokens == crusades.replica_tokens
    assert len(own.rows()) >= production.ranks * production.benchmark_batch_size
    assert production.verification.model_dump(exclude_none=True) == {}
    assert production.mfu.model_dump(exclude_none=True) == {"min_mfu": 20}


def test_the_deep_stand_in_has_productions_dynamics():
    def dynamics(name):
        own = load_hparams(name)
        model, lr = own.benchmark_model_config, own.optimizer.lr
        width, spread = model["hidden_size"], model.get("initializer_range", 0.02)
        decay = lr * own.optimizer.weight_decay
        return model["num_hidden_layers"], spread * width**0.5, lr * width, decay

    assert dynamics("cpu-deep") == pytest.approx(dynamics("production"), rel=0.01)


def test_the_cpu_has_defaults_of_its_own_which_a_file_can_override():
    plain = hparams("cpu", link=None)
    assert (plain.dtype, plain.link) == ("float32", "shaped:200mbit")
    assert not plain.gradient_checkpointing
    assert hparams("cpu", dtype="bfloat16").dtype == "bfloat16"


@pytest.mark.parametrize(
    ("change", "nearest"),
    [
        ({"eval_step": 3}, "eval_steps"),
        ({"EVAL_STEPS": 3}, "eval_steps"),
        ({"steps": 3}, "eval_steps"),
        ({"batch_size": 3}, "benchmark_batch_size"),
        ({"benchmark_seq_length": 3}, "benchmark_sequence_length"),
        ({"num_gpus": 2}, "docker.num_gpus"),
        ({"docker.num_gpus": 2}, "docker.num_gpus"),
        ({"docker": {"num_gpu": 2}}, "docker.num_gpus"),
        ({"docker": {"eval_timeout": 2}}, "eval_timeout"),
        ({"verfication": {}}, "verification"),
        ({"net_uid": 3}, "netuid"),
    ],
)
def test_an_unknown_key_suggests_the_nearest(refusal, change, nearest):
    message = refusal(settings(**change))
    assert re.fullmatch(rf"mine\.json: unknown key '[\w.]+'\. Did you mean '{nearest}'\?", message)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"eval_steps": 0}, "eval_steps is 0: input should be greater than or equal to 1"),
        ({"eval_steps": "20"}, 'eval_steps is "20": input should be a valid integer'),
        ({"eval_steps": True}, "eval_steps is true"),
        ({"eval_steps": 2.5}, "eval_steps is 2.5"),
        ({"eval_timeout": float("inf")}, "Infinity is not a number"),
        ({"benchmark_model_config": {"hidden_size": float("nan")}}, "NaN is not a number"),
        ({"benchmark_sequence_length": 1}, "benchmark_sequence_length is 1"),
        ({"benchmark_dataset_name": None}, "benchmark_dataset_name is missing"),
        ({"device": "gpu"}, "'cpu' or 'cuda'"),
        ({"device": ["cpu"]}, "'cpu' or 'cuda'"),
        ({"docker": 4}, "docker is 4"),
        ({"docker": {"memory_limit": "lots"}}, "docker.memory_limit: expected a size"),
        ({"optimizer": {"betas": [0.9, 1]}}, "optimizer.betas.1 is 1"),
        ({"link": "slow"}, "'slow' is not a link profile"),
        ({"link": "pcie"}, "the pcie link needs GPUs"),
        ({"mfu": {"min_mfu": 9, "max_plausible_mfu": 8}}, "nothing could pass"),
        ({"benchmark_model_config": None}, "set benchmark_model_name"),
        ({"benchmark_tokenizer_name": None}, "set benchmark_tokenizer_name"),
        ({"benchmark_model_init": "pretrained"}, "pretrained weights need"),
        ({"notes": "\ud800"}, "mine.json: "),
    ],
)
def test_a_wrong_value_gets_one_line(refusal, change, words):
    (line,) = refusal(settings(**change)).splitlines()
    assert words in line


def test_every_mistake_is_reported_at_once(refusal):
    assert len(refusal(settings(eval_steps=0, dtype="fp16", seed=1)).splitlines()) == 3


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b" \n", "mine.json is empty"),
        (b"[]", "one JSON object"),
        (b'{\n"eval_steps": 1,\n}', "no comma after the last item"),
        (b'{\n// short\n"eval_steps": 1}', "mine.json:2: not valid JSON: it allows no comments"),
        (b'{\n"eval_steps" 1}', "mine.json:2: not valid JSON: Expecting ':'"),
        (b'{"eval_steps": 1, "eval_steps": 2}', "'eval_steps' appears twice"),
        (b'{"notes": "caf\xe9"}', "Save it as UTF-8"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_a_malformed_file_is_explained(refusal, data, words):
    assert words in refusal(data)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = json.dumps(settings(notes="café"), indent=2, ensure_ascii=False)
    assert load(text.replace("\n", "\r\n").encode(encoding)) == hparams(notes="café")


@pytest.mark.parametrize("name", ["cpus", pytest.param("x" * 5000, id="overlong")])
def test_an_unknown_name_lists_the_bundled_ones(name):
    with pytest.raises(ConfigError, match=r"one of: cpu, .*tiny"):
        load_hparams(name)


@pytest.mark.parametrize(
    ("text", "size"), [("512m", 2**29), ("1.5G", 3 * 2**29), ("2 GiB", 2**31), (2**20, 2**20)]
)
def test_sizes_are_spelt_as_for_docker(text, size):
    assert hparams(docker={"shm_size": text}).docker.shm_size == size


def test_adamw_goes_unnamed_so_that_seasons_keep_their_keys():
    dumped = hparams(optimizer={"name": "adamw"}).model_dump_json(include={"optimizer"})
    assert dumped == '{"optimizer":{"lr":0.0001,"weight_decay":0.1,"betas":[0.9,0.95]}}'


def test_sgd_survives_a_dump(load):
    benchmark = hparams(optimizer={"name": "sgd", "lr": 0.1})
    assert benchmark.optimizer.model_dump() == {"name": "sgd", "lr": 0.1, "weight_decay": 0.1}
    assert load(benchmark.model_dump(mode="json")) == benchmark


def test_a_wrong_optimizer_is_named(refusal):
    assert "'adamw' or 'sgd'" in refusal(settings(optimizer={"name": "lion"}))
    assert "sgd has no momentum" in refusal(settings(optimizer={"name": "sgd", "betas": [0.5, 0]}))


def test_overrides_replace_only_their_own_keys(load):
    expected = hparams(docker={"num_gpus": 2}, link="shaped:1gbit")
    assert load(settings(), ranks=2, link="shaped:1000mbit") == expected
    assert load(settings(docker=None), ranks=2).ranks == 2


def test_a_wrong_override_is_not_blamed_on_the_file_alone(refusal):
    assert refusal(settings(), ranks=0).startswith("mine.json with --num-gpus 0: ")
    assert refusal(settings(), link="pcie").startswith("mine.json with --link pcie: ")


def test_relative_paths_start_at_the_file_and_other_names_stay(load, tmp_path):
    (tmp_path / "corpus.txt").touch()
    names = {"benchmark_dataset_name": "corpus.txt", "benchmark_tokenizer_name": "./absent"}
    loaded = load(settings(benchmark_model_name="owner/model", **names))
    assert loaded.benchmark_dataset_name == str(tmp_path / "corpus.txt")
    assert loaded.benchmark_tokenizer_name == str(tmp_path / "absent")
    assert loaded.benchmark_model_name == "owner/model"


def test_the_example_in_the_docs_loads(load):
    example = re.search(r"```json\n(.*?)```", PAGE.read_text(), re.S)[1]
    assert load(example.encode()).benchmark_batch_size == 4


def test_the_docs_list_every_setting():
    assert PAGE.read_text() == fresh_page(), f"docs/hparams.md is stale. Run: {REGENERATE}"


def fresh_page():
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in all_keys():
        if field.description:
            meaning = " ".join(field.description.split()).replace("Competition:", "*Competition:*")
            lines.append(f"| `{key}` | {_default(key, field)} | {meaning} |")
    lines += ["", "### Crusades' keys that have no effect", ""]
    lines += ["A Crusades `hparams.json` loads as it is. These keys get one notice:", ""]
    lines += [", ".join(f"`{key}`" for key, field in all_keys() if not field.description), ""]
    written, marker, _ = PAGE.read_text().partition(f"{REGENERATE} -->\n")
    return written + marker + "\n" + "\n".join(lines)


def _default(key, field):
    cuda, cpu = Hparams.defaults_for({}), Hparams.defaults_for({"device": "cpu"})
    if key in cuda and cuda[key] != Hparams.defaults_for({"benchmark_model_init": "plain"})[key]:
        return f"`{json.dumps(cuda[key])}` with `random` weights only"
    if key in cuda:
        return f"`{json.dumps(cuda[key])}` on CUDA, `{json.dumps(cpu[key])}` on the CPU"
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if Size.__metadata__[0] in field.metadata and value:
        value = f"{value >> 30}g" if value % 2**30 == 0 else f"{value >> 20}m"
    return "none" if value is None else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
