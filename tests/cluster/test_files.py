"""Static checks of the cluster, Docker and compose files."""

import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.cluster.machines import ROOT

CLUSTER_FILES = ["cluster.yaml", "cluster-ssh.yaml"]
INSTALL_FILES = [*CLUSTER_FILES, "docker/Dockerfile"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def load_yaml(file_name):
    return yaml.safe_load((ROOT / file_name).read_text())


def get_commands_without_storage(file_name, key):
    return {re.sub(r"NERDIST_STORAGE=\S+", "", command) for command in load_yaml(file_name)[key]}


def get_install_commands(file_name):
    commands = [line for line in (ROOT / file_name).read_text().splitlines() if "ray[default]" in line]
    assert commands
    return commands


def get_services(file_name):
    return list(load_yaml(file_name)["services"].values())


@pytest.mark.parametrize("file_name", CLUSTER_FILES)
def test_cluster_file_matches_ray_schema(file_name):
    validate_config(prepare_config(load_yaml(file_name)))


@pytest.mark.parametrize("file_name", CLUSTER_FILES)
def test_mounted_paths_exist(file_name):
    sources = prepare_config(load_yaml(file_name))["file_mounts"].values()
    assert [source for source in sources if not (ROOT / source).exists()] == []


@pytest.mark.parametrize("key", ["setup_commands", "head_start_ray_commands", "worker_start_ray_commands"])
def test_cloud_file_includes_ssh_commands(key):
    """Only cluster-ssh.yaml can be run in a test."""
    assert get_commands_without_storage("cluster-ssh.yaml", key) <= get_commands_without_storage("cluster.yaml", key)


@pytest.mark.parametrize("file_name", INSTALL_FILES)
def test_nodes_install_every_runtime_extra(file_name):
    expected = set(PROJECT["optional-dependencies"]) - {"dev", "bench"}
    for command in get_install_commands(file_name):
        extras = re.search(r"/src(?:/nerdist)?\[(.*?)\]", command)[1]
        assert set(extras.split(",")) == expected


def test_nodes_install_one_ray_version():
    versions = set()
    for file_name in INSTALL_FILES:
        for command in get_install_commands(file_name):
            versions.add(re.search(r"ray\[default\]==(\d+\.\d+\.\d+)", command)[1])
    [version] = versions
    [requirement] = [Requirement(line) for line in PROJECT["dependencies"] if line.startswith("ray[")]
    assert version in requirement.specifier


@pytest.mark.parametrize("file_name", INSTALL_FILES)
def test_driver_version_is_stated(file_name):
    assert "driver 580" in (ROOT / file_name).read_text()


def test_compose_publishes_on_loopback_only():
    hosts = set()
    for service in get_services("docker/compose.yaml") + get_services("docker/compose.cuda.yaml"):
        assert "network_mode" not in service
        hosts.update(port.split(":")[0] for port in service.get("ports", ()))
    assert hosts == {"127.0.0.1"}


def test_compose_has_no_default_secret():
    secrets = []
    for service in get_services("docker/compose.yaml"):
        secrets += [value for name, value in service["environment"].items() if name.endswith(("PASSWORD", "TOKEN"))]
    assert secrets
    assert all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)
