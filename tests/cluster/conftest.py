"""Fixtures for the faults of a shared file system."""

import pytest

from support.file_systems import FaultyFileSystem, SmallDisk
from support.laptop import Laptop


@pytest.fixture
def small_disk(ssh_cluster):
    """A real file system of 1 MB that the nodes n1 and n2 share."""
    disk = SmallDisk(ssh_cluster)
    yield disk
    disk.unmount()


@pytest.fixture
def faulty_fs(ssh_cluster):
    """A file system that n1 and n2 share, and that fails, lags or stalls on request."""
    file_system = FaultyFileSystem(ssh_cluster)
    yield file_system
    file_system.heal()  # So that whatever hangs in it can die.
    file_system.unmount()


@pytest.fixture
def laptop(ssh_cluster):
    return Laptop(ssh_cluster)
