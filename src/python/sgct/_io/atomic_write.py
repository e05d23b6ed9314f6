"""Replaces a file so that a crash or a full disk leaves its old contents intact."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file, and rename it to `path` once it is complete and flushed to disk."""
    target = Path(os.path.realpath(path))
    # A rename would also replace a device or a read-only file, which a plain write would not.
    if target.exists() and not target.is_file():
        raise ValueError(f"path must be a regular file or a new name, which {target} is not.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    temporary = target.with_name(f".sgct-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            _copy_permissions(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename != str(temporary):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # the user's path
    finally:
        with suppress(OSError):  # it was renamed, or could not be created
            temporary.unlink()


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the group, mode and owner, as far as `source` exists and this user may set them."""
    with suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(destination, -1, source.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(source, destination)
    with suppress(OSError, AttributeError):
        os.chown(destination, source.stat().st_uid, -1)
