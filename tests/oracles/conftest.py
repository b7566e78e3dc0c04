import os

import pytest

# Before anything imports transformers, which must not look for models elsewhere.
os.environ["HF_HUB_OFFLINE"] = "1"

from programs import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    for name in ("w1", "w2"):
        cluster.start_worker(name)
    yield cluster
    cluster.close()
