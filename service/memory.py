"""How much memory this process may use, which some limits follow by default."""

import os
import sys
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
# Other systems swap, where Linux would kill the process.
_ASSUMED = 16 * 2**30


def usable_memory() -> int:
    """The least of the machine's memory, its container's or unit's, and `ulimit -d`."""
    if sys.platform != "linux":
        return _ASSUMED
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_DATA)[0])
    own = Path(_read(Path("/proc/self/cgroup")).rpartition("::/")[2])
    files = [_CGROUPS / group / "memory.max" for group in (own, *own.parents)]
    files.append(_CGROUPS / "memory" / "memory.limit_in_bytes")
    limits += [int(text) for text in map(_read, files) if text.isdecimal()]
    return min(limit for limit in limits if limit > 0)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
