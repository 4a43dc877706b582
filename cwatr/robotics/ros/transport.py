"""Have Fast DDS deliver large raw frames.

A publisher sends through 512 KB of shared memory, so the end of a frame overwrites its start
before a busy subscriber has read it. A subscriber cannot enlarge that memory, but it can ask for
UDP instead, with a buffer of its own.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

PROFILE = Path(__file__).with_name("udp_only.xml")
# The second is its name up to Jazzy, and later releases warn of it.
_PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
_USERS_CHOICES = (*_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
_LOCAL_PROFILE = Path("DEFAULT_FASTDDS_PROFILES.xml"), Path("DEFAULT_FASTRTPS_PROFILES.xml")
_BUFFER_LIMIT = Path("/proc/sys/net/core/rmem_max")
_LEAST_BUFFER = 4 * 2**20  # Linux doubles it, which holds one 1080p frame


class Transport(NamedTuple):
    variables: dict[str, str]  # to set before ROS starts
    warning: str | None = None  # for a node that subscribes to raw frames


def choose_transport(environment: Mapping[str, str]) -> Transport:
    """Whatever the user has set up stays as it is."""
    is_fast_dds = "fastrtps" in (environment.get("RMW_IMPLEMENTATION") or "fastrtps")
    is_set_up = any(map(environment.get, _USERS_CHOICES)) or any(map(Path.exists, _LOCAL_PROFILE))
    if is_set_up or not is_fast_dds:
        return Transport({})
    # ROS then adds shared memory again, and our transport would not be held to this host.
    reach = environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "").upper()
    if reach in ("LOCALHOST", "OFF") or environment.get("ROS_LOCALHOST_ONLY") == "1":
        remedy = "start the camera's driver with cwatr_ros's config/large_images.xml"
    elif not _BUFFER_LIMIT.exists():
        return Transport({})
    elif int(_BUFFER_LIMIT.read_text()) < _LEAST_BUFFER:
        remedy = "run `sudo sysctl -w net.core.rmem_max=33554432` and start the node again"
    else:
        is_older = environment.get("ROS_DISTRO") in ("humble", "iron", "jazzy")
        return Transport({_PROFILE_VARIABLES[is_older]: str(PROFILE)})
    return Transport({}, f"Fast DDS may lose most raw frames above 0.5 MB: {remedy}")
