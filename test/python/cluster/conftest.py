from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

OBJECT_STORE_BYTES = 100_000_000


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes:
        pytest.exit("Ray opens ports to the network, so run these tests through scripts/on-loopback", 1)


@pytest.fixture(scope="session")
def cluster(only_loopback):
    """Two nodes of two CPUs each, which this process has joined."""
    nodes = Cluster()
    nodes.add_node(num_cpus=2, object_store_memory=OBJECT_STORE_BYTES, include_dashboard=False)
    nodes.add_node(num_cpus=2, object_store_memory=OBJECT_STORE_BYTES)
    ray.init(address=nodes.address, logging_level="error")
    nodes.wait_for_nodes()
    yield nodes
    ray.shutdown()
    nodes.shutdown()
