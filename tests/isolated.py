"""Run a command in a network namespace with loopback only. Ray and ROS look for other hosts."""

import os
import subprocess
import sys

import pytest

_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execv(sys.argv[1], sys.argv[1:])
"""


def isolated(*command, timeout=300, **environment):
    """Gives its output. A process namespace as well, so that nothing outlives it."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs Linux namespaces")
    done = subprocess.run(
        [*unshare, sys.executable, "-c", _LOOPBACK_UP, *map(str, command)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout
