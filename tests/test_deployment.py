"""The compose file, the service's Dockerfile and the systemd units."""

import json
import re
import shlex
from string import Template

import pytest
import typer
import yaml

from stepjudge.cli.main import app
from stepjudge.hparams.file import load_hparams
from tests.support import ROOT

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def instruction(name):
    return json.loads(re.search(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.M)[1])


def composed(name):
    words = SERVICES[name].get("command", instruction("CMD"))
    return instruction("ENTRYPOINT") + [re.sub(r"\$\{\w+:-(.*)\}", r"\1", word) for word in words]


def unit_command(name="stepjudge"):
    unit = (ROOT / "deploy" / f"{name}.service").read_text()
    lines = dict(re.findall(r"^(\w+)=(.*)", unit, re.M))
    variables = dict(word.split("=") for word in lines["Environment"].split())
    return shlex.split(Template(lines["ExecStart"]).substitute(variables))


def test_only_the_daemon_gets_the_docker_socket_and_only_the_api_a_port():
    assert [name for name, service in SERVICES.items() if "docker.sock" in str(service)] == [
        "daemon"
    ]
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["api"]
    assert not {"volumes", "volumes_from", "privileged", "user"} & set(SERVICES["api"])


def test_the_engine_itself_grants_the_daemon_nvidias_devices():
    """195 is their major number. A rule, unlike a named node, also suits a host without them."""
    assert SERVICES["daemon"]["device_cgroup_rules"] == ["c 195:* rw"]


def test_the_state_folder_has_one_path_inside_and_out():
    home = SERVICES["daemon"]["environment"]["STEPJUDGE_HOME"]
    binds = [volume for volume in SERVICES["daemon"]["volumes"] if isinstance(volume, dict)]
    assert [(bind["source"], bind["target"]) for bind in binds] == [(home, home)]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (composed("api"), {"role": "api", "host": "0.0.0.0", "port": 8080}),
        (composed("daemon"), {"role": "daemon", "sandbox": "docker"}),
        (unit_command(), {"role": "all", "sandbox": "docker", "host": "127.0.0.1"}),
    ],
    ids=["Dockerfile", "compose", "systemd"],
)
def test_the_command_line_accepts_each_deployments_command(command, expected):
    program, name, *arguments = command
    assert (program.rpartition("/")[2], name) == ("stepjudge", "serve")
    options = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert {key: options[key] for key in expected} == expected
    assert load_hparams(options["hparams"]).device == "cpu"


def test_the_workers_unit_allows_one_benchmark_in_docker_on_loopback():
    _, name, *arguments = unit_command("stepjudge-worker")
    options = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert (name, options["sandbox"], options["host"]) == ("worker", "docker", "127.0.0.1")
    assert list(options["hparams"]) == ["cpu"]
