"""What a token grants, and which evaluators are refused."""

from dataclasses import replace

import pytest

from stepjudge.contract.errors import ConfigError, HostError
from stepjudge.contract.job import Job
from stepjudge.contract.source import Source
from stepjudge.fleet.evaluators.choose import choose_evaluator
from stepjudge.fleet.worker.terms import Terms
from stepjudge.sandbox.bubblewrap import BubblewrapSandbox
from tests.support import hparams

OWN = {"docker": {"gpu_ids": [2]}, "static_check": {"forbidden": ["triton"]}}


def job(sandbox="auto", **changes):
    return Job(Source("train.py", "pass"), hparams(**OWN | changes), "seed", sandbox)


@pytest.fixture
def terms():
    return Terms([hparams("hparams"), hparams(**OWN)], "bubblewrap")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"benchmark_dataset_name": "/home/operator/notes.txt"}, "benchmark_dataset_name"),
        ({"benchmark_tokenizer_name": "../.."}, "benchmark_tokenizer_name"),
        ({"benchmark_model_name": "operator/private-model"}, "benchmark_model_name"),
        ({"benchmark_dataset_split": "test"}, "benchmark_dataset_split"),
        ({"device": "cuda"}, "device"),
        ({"docker": {"memory_limit": "9g"}}, "docker.memory_limit"),
        ({"docker": {"process_limit": 5000}}, "docker.process_limit"),
        ({"eval_timeout": 301}, "eval_timeout"),
        ({"static_check": {"forbidden": ["triton"], "allowed": ["ctypes"]}}, "check.allowed"),
        ({"static_check": {}}, "static_check.forbidden"),
        ({"sandbox": "process"}, "only in the bubblewrap sandbox"),
    ],
)
def test_a_job_gets_no_more_than_the_operator_offers(terms, changes, named):
    with pytest.raises(ConfigError, match=named):
        terms.admit(job(**changes))


def test_a_refused_rehearsal_names_the_benchmark_that_it_needs(terms):
    rehearsal = replace(job(eval_timeout=301), mode="rehearse")
    with pytest.raises(ConfigError, match="--hparams rehearsal"):
        terms.admit(rehearsal)


def test_a_job_may_change_the_rest_but_not_the_gpus_or_the_cache(terms):
    changes = {"eval_steps": 3, "link": "shaped:1gbit", "docker": {"num_gpus": 2, "gpu_ids": [0]}}
    admitted = terms.admit(job(**changes, reference={"cache_size": "1m"}))
    assert admitted == job("bubblewrap", **changes | {"docker": {"num_gpus": 2, "gpu_ids": [2]}})


def test_the_process_sandbox_must_be_named_by_the_workers_operator(monkeypatch):
    monkeypatch.setattr(BubblewrapSandbox, "obstacle", lambda self: "it is not installed")
    with pytest.raises(HostError, match="pass --sandbox process"):
        Terms([hparams(**OWN)], "auto").admit(job("process"))
    with pytest.raises(HostError, match="pass --sandbox process"):
        Terms([hparams(**OWN)], "auto").choose_sandboxes(print)
    assert Terms([hparams(**OWN)], "process").admit(job()).sandbox == "process"


@pytest.mark.parametrize(
    ("urls", "sandbox", "words"),
    [
        (["box:8000"], "auto", "not an http"),
        (["https://user:password@box.invalid"], "auto", "takes no user"),
        (["ray://head.invalid:10001", "https://box.invalid"], "auto", "one Ray cluster alone"),
        (["ray://head.invalid:10001"], "process", "take over the Ray cluster"),
    ],
)
def test_an_unusable_evaluator_is_a_usage_error(urls, sandbox, words):
    with pytest.raises(ConfigError, match=words):
        choose_evaluator(urls, sandbox, print)


def test_plain_http_beyond_loopback_gets_a_warning():
    urls, notices = ["http://box.invalid", "https://box.invalid", "http://127.0.0.1:1"], []
    assert len(choose_evaluator([*urls, f"{urls[1]}/"], "auto", notices.append).hosts()) == 3
    assert len(notices) == 1 and "http://box.invalid unencrypted" in notices[0]
