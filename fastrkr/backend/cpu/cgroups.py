"""The memory available to this process under Linux control groups, which containers and batch schedulers use."""

import math
from pathlib import Path
from typing import NamedTuple

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


class _CgroupNames(NamedTuple):
    directory: str
    limit_file: str
    usage_file: str
    page_cache_key: str
    """The `memory.stat` key of the usage that is page cache, which the kernel reclaims under memory pressure."""


_VERSION_2 = _CgroupNames("", "memory.max", "memory.current", "inactive_file")
_VERSION_1 = _CgroupNames("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")


def _read_free_bytes(group: Path, names: _CgroupNames) -> float:
    try:
        limit, usage = (int((group / name).read_text()) for name in (names.limit_file, names.usage_file))
        statistics = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # the group does not exist, or its limit is "max"
        return math.inf
    return max(limit - usage + int(statistics.get(names.page_cache_key, 0)), 0)


def get_available_memory() -> float:
    """Return the minimum free bytes over this process's cgroup and its ancestors, or infinity if none has a limit."""
    available = math.inf
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            names = _VERSION_1 if controllers else _VERSION_2
            leaf = Path(name.lstrip("/"))
            available = min(
                available,
                *(_read_free_bytes(_ROOT / names.directory / group, names) for group in (leaf, *leaf.parents)),
            )
    return available
