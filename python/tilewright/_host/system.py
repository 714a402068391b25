"""All that the package does differently on Linux and on macOS."""

from __future__ import annotations

import contextlib
import os
import sys

# By sys.platform, and by the names in /etc/os-release.
_INSTALL_COMMANDS = {
    "darwin": "xcode-select --install",
    "debian": "apt-get install gcc",
    "ubuntu": "apt-get install gcc",
    "fedora": "dnf install gcc",
    "rhel": "dnf install gcc",
    "suse": "zypper install gcc",
    "arch": "pacman -S gcc",
    "alpine": "apk add gcc",
}


def library_flags() -> list[str]:
    """What makes a C compiler link a kernel as a library that this system loads."""
    if sys.platform == "linux":
        # No start-up files or libraries to read, and two mappings for each kernel instead of five.
        return ["-fPIC", "-shared", "-nostdlib", "-Wl,-z,norelro,-z,noseparate-code"]
    return ["-fPIC", "-shared"]


def command_to_install_compiler() -> str | None:
    import platform

    names = [sys.platform]
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        names += [release["ID"], *release.get("ID_LIKE", "").split()]
    return next((_INSTALL_COMMANDS[name] for name in names if name in _INSTALL_COMMANDS), None)


def processor_count() -> int:
    """How many this thread may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
