"""Every file write that must survive a power cut goes through here."""

import ctypes
import fcntl
import os
import sys
from pathlib import Path


def sync(path: Path) -> None:
    """Syncs a file's contents, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_file_system(path: Path) -> None:
    """Syncs the file system that holds `path`. Except on Linux, it syncs the host's others too."""
    if sys.platform != "linux":
        os.sync()
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    finally:
        os.close(descriptor)


def make_folder(path: Path, mode: int = 0o777) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync(path.parent)


def link(links: dict[Path, Path]) -> None:
    """Hard-links finished files to their lasting names, and syncs both."""
    for source in links:
        sync(source)
    for source, destination in links.items():
        destination.hardlink_to(source)
    for folder in {destination.parent for destination in links.values()}:
        sync(folder)


def write_private(path: Path, text: str) -> None:
    """Replaces a file atomically, with one that only its owner can read."""
    unfinished = path.with_suffix(".tmp")
    unfinished.touch(mode=0o600)
    unfinished.write_text(text)
    sync(unfinished)
    unfinished.replace(path)
    sync(path.parent)
