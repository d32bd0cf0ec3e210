"""Whose processor time the benchmark takes for its own."""

import os
import subprocess
import sys

# In a process of its own, since adopting orphans lasts.
PROGRAM = """
import os, subprocess
from bench.disturbance import adopt_orphans
from process_group import ProcessGroup

adopt_orphans()
group = ProcessGroup()
peer = group.spawn(["sh", "-c", "sleep 600 & echo $!"], stdout=subprocess.PIPE)
worker = int(peer.stdout.readline())
peer.wait()
assert os.waitpid(worker, os.WNOHANG) == (0, 0)
group.close()
assert not os.path.exists(f"/proc/{worker}")
"""


def test_a_peers_orphaned_worker_is_waited_for_as_our_own_child():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, timeout=60)
