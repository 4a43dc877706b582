"""Run a batch job on two Ray nodes, and kill one of them while its actor is at work."""

import sys

from ray._private.state import actors
from ray.cluster_utils import Cluster

from cwatr.batch import resume, run_batch

folder, out, bundle = sys.argv[1:]
node = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
doomed = [cluster.add_node(**node)]
add = resume.Resume.add


def add_and_kill(self, chunk):
    add(self, chunk)
    working = [
        x for x in actors().values() if "MapWorker" in x["ActorClassName"] and x["State"] == "ALIVE"
    ]
    if doomed and any(actor["Address"]["NodeID"] == doomed[0].node_id for actor in working):
        cluster.remove_node(doomed.pop(), allow_graceful=False)
        if self._progress.summary.captioned < 20:
            print("lost a node with work left")


resume.Resume.add = add_and_kill
try:
    print(run_batch(folder, out, model=bundle, ray=cluster.address, threads=4))  # above any node's
finally:
    cluster.shutdown()
