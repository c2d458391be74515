"""Fixture data that is generated once and shared by concurrent pytest processes."""

import fcntl
import hashlib
import shutil
from contextlib import contextmanager
from pathlib import Path


def read_mtimes(directory):
    return {path: path.lstat().st_mtime_ns for path in directory.rglob("*")}


def compute_cache_key(directory, input_paths):
    """A digest of the inputs' contents and of the directory's paths and modification times."""
    digest = hashlib.sha256(repr(sorted(read_mtimes(directory).items())).encode())
    for path in input_paths:
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()


@contextmanager
def use_cached_directory(directory, input_paths, generate):
    """Calls `generate` to fill `directory`, unless it is unchanged since it was generated from the same inputs.

    Asserts on exit that no test has modified the directory.
    """
    directory.mkdir(parents=True, exist_ok=True)
    key_path = directory.with_suffix(".key")
    with key_path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if key_path.read_text() != compute_cache_key(directory, input_paths):
            shutil.rmtree(directory)
            directory.mkdir()
            generate()
            key_path.write_text(compute_cache_key(directory, input_paths))
        mtimes = read_mtimes(directory)
    yield
    assert read_mtimes(directory) == mtimes, f"a test has modified the shared directory {directory}"
