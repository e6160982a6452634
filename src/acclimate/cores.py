"""How many cores this process may use."""

import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def available_cores() -> int:
    """The cores that the process may run on, or fewer under a container's or a systemd unit's CPU quota."""
    cores = os.process_cpu_count() or 1
    quotas = [_quota(group) for group in _control_groups()]
    return math.ceil(min([cores, *quotas]))


def _control_groups() -> list[Path]:
    """The folder of the process's group, and of each group above it, since their quotas bind it too."""
    if not _MEMBERSHIP.exists():
        return []
    groups = []
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):  # Version 2 names no controllers.
            own = Path(name.lstrip("/"))
            groups += [_CGROUPS / controllers / group for group in (own, *own.parents)]
    return groups


def _quota(group: Path) -> float:
    """In cores, from the files of cgroup version 2 or 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((group / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota not in ("max", "-1"):
            return int(quota) / int(period)
    return math.inf
