"""Real processes on loopback, each with a shard of another size."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import worker
from numpy.testing import assert_allclose

import covary
from covary.distributed import collectives

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to Linux's loopback")
WORKER, LOOPBACK = Path(worker.__file__), {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
HOST_ADDRESSES = ("192.0.2.1", "192.0.2.2")  # they exist only inside the test's namespaces


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def two_hosts():
    """Create two network namespaces that reach only each other, and yield their names."""
    if not os.environ.get("COVARY_TEST_NETNS"):
        pytest.skip("COVARY_TEST_NETNS is not set; the test needs root and iproute2")
    hosts = [f"covary-{os.getpid()}-{index}" for index in range(2)]
    commands = [f"netns add {host}" for host in hosts]
    commands.append(f"link add eth0 netns {hosts[0]} type veth peer name eth0 netns {hosts[1]}")
    for host, address in zip(hosts, HOST_ADDRESSES, strict=True):
        steps = [f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"]
        commands += [f"-n {host} {step}" for step in steps]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield hosts
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host])


def run_workers(world_size, *arguments, hosts=None):
    """Run workers without torchrun, which would kill the surviving ones and so hide a hang."""
    rendezvous = {
        "MASTER_ADDR": HOST_ADDRESSES[0] if hosts else "127.0.0.1",
        "MASTER_PORT": find_free_port(),
        "WORLD_SIZE": str(world_size),
        "GLOO_SOCKET_IFNAME": "eth0" if hosts else "lo",
    }
    prefixes = [["ip", "netns", "exec", host] for host in hosts] if hosts else [[]]
    processes = [
        subprocess.Popen(
            [*prefixes[n % len(prefixes)], sys.executable, WORKER, *arguments],
            env=os.environ | LOOPBACK | rendezvous | {"RANK": str(n)},
        )
        for n in range(world_size)
    ]
    try:
        return [process.wait(timeout=120) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distributed")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3"]
    rendezvous = ["--master-addr", "127.0.0.1", "--master-port", find_free_port()]
    command = [*torchrun, *rendezvous, WORKER, "compare", directory]
    subprocess.run(command, env=os.environ | LOOPBACK, check=True, timeout=300)
    return [np.load(directory / f"{rank}.npz") for rank in range(3)]


def assert_one_process_model(results):
    for name, (_, _, tolerance) in worker.CASES.items():
        expected = worker.fit_case(name, slice(None), distributed=False)
        assert_allclose(results[0][name], expected, atol=tolerance, err_msg=name)
        for other in results[1:]:
            assert_allclose(other[name], results[0][name], rtol=0, err_msg=name)


def test_every_process_gets_the_one_process_model(results):
    assert_one_process_model(results)


def test_two_hosts_get_the_one_process_model(two_hosts, tmp_path):
    assert run_workers(3, "compare", tmp_path, hosts=two_hosts) == [0, 0, 0]
    assert_one_process_model([np.load(tmp_path / f"{rank}.npz") for rank in range(3)])


@pytest.mark.parametrize("spans_hosts", [False, True])
def test_a_dead_process_ends_the_job_which_then_resumes(spans_hosts, tmp_path, request):
    hosts = request.getfixturevalue("two_hosts") if spans_hosts else None
    surviving_status, killed_status = run_workers(2, "die", tmp_path, hosts=hosts)
    assert killed_status == -signal.SIGKILL
    assert surviving_status != 0
    assert run_workers(2, "resume", tmp_path, hosts=hosts) == [0, 0]
    result = np.load(tmp_path / "0.npz")
    assert result["first_epoch"] > 1
    assert np.array_equal(result["resumed"], result["uninterrupted"])


def test_a_missing_process_group_is_an_error_that_names_torchrun():
    with pytest.raises(ValueError, match="torchrun"):
        covary.CCA(distributed=True).fit(worker.VIEWS)


GROUP_SCRIPT = """
import atexit, sys, torch, torch.distributed as dist
from covary.distributed import collectives
atexit.register(lambda: print(dist.is_initialized()))  # registered first, so it runs last
collectives.init_process_group(torch.device("cpu"))
if sys.argv[1] == "caller":
    dist.destroy_process_group()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    collectives.init_process_group(torch.device("cpu"))
"""


@pytest.mark.parametrize(("owner", "survives"), [("covary", "False"), ("caller", "True")])
def test_only_a_group_that_covary_created_is_destroyed_at_exit(owner, survives):
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port()}
    environment = os.environ | LOOPBACK | rendezvous | {"RANK": "0", "WORLD_SIZE": "1"}
    command = [sys.executable, "-c", GROUP_SCRIPT, owner]
    output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert output.split()[-1] == survives


@pytest.mark.parametrize(
    ("group_exists", "requested", "expected_index"),
    [(True, "cuda", 2), (False, "cuda", 1), (True, "cuda:3", 3), (False, "cuda:3", 3)],
)
def test_local_rank_selects_the_gpu_only_in_a_new_group(
    group_exists, requested, expected_index, monkeypatch
):
    current = [torch.device("cuda", 2)]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1].index)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(collectives, "dist", Mock(is_initialized=lambda: group_exists))
    monkeypatch.setattr(collectives, "atexit", Mock())
    device = collectives.init_process_group(torch.device(requested))
    assert device == current[-1] == torch.device("cuda", expected_index)
