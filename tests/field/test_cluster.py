import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Client, LocalCluster

from permway import InputError
from permway.survey.cluster import connect_cluster

TIMEOUT_S = 60

pytestmark = pytest.mark.skipif(os.name != "posix", reason="kills a worker by signal")


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def kill_busy_worker(client):
    pids = client.run(os.getpid)
    deadline_s = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline_s:
        if busy_addresses := [address for address, tasks in client.processing().items() if tasks]:
            os.kill(pids[busy_addresses[0]], signal.SIGKILL)
            return busy_addresses[0]
        time.sleep(0.01)
    return None


def test_a_cluster_writes_the_same_csv_even_if_a_worker_is_killed(job, client, permway, tmp_path):
    client.wait_for_workers(2, TIMEOUT_S)
    with ThreadPoolExecutor(1) as executor:
        killed_address = executor.submit(kill_busy_worker, client)
        directory = permway(*job.arguments, "-o", tmp_path, "--scheduler", client.scheduler.address).path
    assert killed_address.result() and killed_address.result() not in client.nthreads()
    assert job.read_csv(directory) == job.expected_csv


def test_an_invalid_scheduler_address_is_rejected(ballast_job, permway, tmp_path):
    result = permway(*ballast_job.arguments, "-o", tmp_path, "--scheduler", "nonsense://127.0.0.1:1")
    assert "no Dask scheduler" in result.error_message


@pytest.mark.parametrize("fault", ["no worker", "connection to the scheduler was lost"])
def test_a_cluster_that_cannot_work_ends_the_wait(monkeypatch, fault):
    monkeypatch.setattr("permway.survey.cluster.WORKER_TIMEOUT_S", 0)
    monkeypatch.setattr("permway.survey.cluster.POLL_INTERVAL_S", 0.05)
    monkeypatch.setattr("permway.survey.cluster.CONNECT_TIMEOUT_S", 3)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),  # `cluster.close` waits for its closed scheduler
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        pytest.raises(InputError, match=fault),
        connect_cluster(cluster.scheduler_address) as executor,
    ):
        cluster.sync(cluster.workers[0].close)
        future = executor.submit(abs, -1)
        if fault != "no worker":
            cluster.sync(cluster.scheduler.close)
        future.result()
