"""The size limit of the feature cache, and the leases that protect entries in use."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actsure.errors import InputError
from actsure.modalities.cache import evict_entries, lease_entry

LEASE_SCRIPT = """
import sys
from pathlib import Path
from actsure.modalities.cache import lease_entry
lease_entry(Path(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


def write_entries(directory, sizes):
    """Return the paths, least recently used first."""
    paths = [directory / f"{index:032x}.npz" for index in range(len(sizes))]
    for index, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        path.write_bytes(bytes(size))
        os.utime(path, (index, index))
    return paths


def set_size_limit(monkeypatch, byte_count):
    monkeypatch.setenv("ACTSURE_CACHE_LIMIT_GB", str((byte_count + 0.5) / 1e9))


def start_job(entry):
    command = [sys.executable, "-c", LEASE_SCRIPT, entry]
    job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    job.stdout.readline()
    return job


@given(sizes=st.lists(st.integers(1, 100), max_size=8), limit=st.integers(0, 400))
def test_eviction_keeps_most_recent_entries_that_fit(tmp_path_factory, sizes, limit):
    paths = write_entries(directory := tmp_path_factory.mktemp("features"), sizes)
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_size_limit(monkeypatch, limit)
        evict_entries(directory)
    expected = [path for index, path in enumerate(paths) if sum(sizes[index:]) <= limit]
    assert sorted(directory.iterdir()) == expected


def test_eviction_keeps_leased_entries_their_chunks_and_unrelated_files(tmp_path, monkeypatch):
    set_size_limit(monkeypatch, 0)
    leased, unused = write_entries(tmp_path, [10, 10])
    lease_entry(leased)
    others = [leased.with_suffix(".0.part"), tmp_path / f".{'f' * 32}.npz", tmp_path / "user.npz"]
    for path in others:
        path.write_bytes(b"content")
    evict_entries(tmp_path)
    assert all(path.exists() for path in [leased, *others])
    assert not unused.exists()


def test_lease_protects_entry_until_its_process_is_killed(tmp_path, monkeypatch):
    set_size_limit(monkeypatch, 0)
    (entry,) = write_entries(tmp_path, [10])
    with start_job(entry) as job:
        evict_entries(tmp_path)
        assert entry.exists()
        job.kill()
    evict_entries(tmp_path)
    assert not entry.exists()


def test_process_evicts_at_exit_and_its_entry_counts_as_recently_used(tmp_path, monkeypatch):
    set_size_limit(monkeypatch, 20)
    oldest, middle, newest = write_entries(tmp_path, [10, 10, 10])
    with start_job(oldest):
        assert middle.exists()
    assert sorted(tmp_path.glob("*.npz")) == [oldest, newest]
    set_size_limit(monkeypatch, 10)
    evict_entries(tmp_path)
    assert list(tmp_path.glob("*.npz")) == [oldest]


def test_lease_of_another_host_expires_by_age(tmp_path, monkeypatch):
    set_size_limit(monkeypatch, 0)
    (entry,) = write_entries(tmp_path, [10])
    (tmp_path / ".leases").mkdir()
    (lease_path := tmp_path / ".leases" / "other-1.lease").write_text(entry.stem)
    evict_entries(tmp_path)
    assert entry.exists()
    os.utime(lease_path, (0, 0))
    evict_entries(tmp_path)
    assert not entry.exists()


@pytest.mark.parametrize("value", ["10GB", "-1", "nan"])
def test_invalid_size_limit_is_rejected(tmp_path, monkeypatch, value):
    monkeypatch.setenv("ACTSURE_CACHE_LIMIT_GB", value)
    with pytest.raises(InputError, match="ACTSURE_CACHE_LIMIT_GB"):
        lease_entry(tmp_path / "entry.npz")
