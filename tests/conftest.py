"""Fixtures, and the rules that hold for every test. docs/development.md shows how to use them."""

import collections
import os
import signal
import uuid

import pytest

from support import forked, sanitizers
from support.cluster import Cluster, why_no_cluster
from support.command import Command, Machine
from support.paths import DLRUN, LIGHTNING_PREFIX, SEARCH_PATH, TORCH_PREFIX
from support.processes import TIMEOUT, adopt_orphans, descendants, reap_orphans, wait_until
from support.scripts import Scripts

SURVIVOR_TIMEOUT = TIMEOUT // 4
RUN_BOTH_WAYS = {
    "test_guard_calls.py",
    "test_python_processes.py",
    "test_restarts.py",
    "test_supervision.py",
    "test_user_signals.py",
    "test_workers.py",
}
_FAILED = pytest.StashKey[bool]()


@pytest.fixture
def machine(tmp_path):
    """Runs any command on this machine, in tmp_path."""
    return Machine(tmp_path)


@pytest.fixture
def dlrun(tmp_path):
    """Runs dlrun on this machine, in tmp_path: dlrun.run("-n2", "true")."""
    if not DLRUN.exists():
        pytest.fail(f"{DLRUN} is missing: run ./dev build, or set DLRUN_BUILD_DIR", pytrace=False)
    return Machine(tmp_path, [DLRUN])


@pytest.fixture
def python_job(dlrun):
    """Runs scripts that use the Python client on 2 pretend nodes with 2 ranks each."""
    return Scripts(dlrun.directory, nodes=2, ranks_per_node=2)


@pytest.fixture
def python_alone(tmp_path):
    """The same as a world of one, with the same output directory."""
    return Scripts(tmp_path)


@pytest.fixture(params=["job", "alone"])
def python_world(request):
    """Each of those two in turn."""
    return request.getfixturevalue(f"python_{request.param}")


@pytest.fixture(scope="session")
def torch_python():
    """The path of a Python that has PyTorch."""
    python = TORCH_PREFIX / "bin" / "python"
    if not python.exists():
        pytest.skip("PyTorch is not set up: run ./dev setup")
    return python


@pytest.fixture(scope="session")
def torch_env(torch_python):
    """Variables under which `python` has PyTorch, as if its environment were activated."""
    return {"PATH": f"{torch_python.parent}:{SEARCH_PATH}"}


@pytest.fixture(scope="session")
def lightning_env():
    """Variables under which `python` has PyTorch and Lightning."""
    if not (LIGHTNING_PREFIX / "bin" / "python").exists():
        pytest.skip("Lightning is not set up: run ./dev setup")
    return {"PATH": f"{LIGHTNING_PREFIX / 'bin'}:{SEARCH_PATH}"}


@pytest.fixture(scope="session")
def _shared_clusters():
    if reason := why_no_cluster():
        pytest.skip(reason)
    yield {}
    for cluster in list(Cluster.running):
        cluster.down()


@pytest.fixture
def shared_cluster(_shared_clusters):
    """Like make_cluster, but the cluster lasts for the session, or until a test changes it."""

    def share(nodes, **options):
        key = repr((nodes, options))
        if _shared_clusters.get(key) not in Cluster.running:
            _shared_clusters[key] = Cluster(nodes, **options)
        _shared_clusters[key].use_new_directory()
        return _shared_clusters[key]

    return share


@pytest.fixture
def ssh_cluster(shared_cluster):
    """head and n1..n4 with sshd, no Slurm and no GPUs."""
    return shared_cluster(4)


@pytest.fixture
def slurm_cluster(shared_cluster):
    """head and n1..n4 with sshd and Slurm; each node has 8 CPUs and 4 pretend GPUs."""
    return shared_cluster(4, slurm=True)


@pytest.fixture
def make_cluster(_shared_clusters):
    """Starts a cluster for this test alone: make_cluster(3, slurm=True, gpus=[4, 2, 0])."""

    def make(nodes, **options):
        cluster = Cluster(nodes, **options)
        cluster.changed = True
        cluster.use_new_directory()
        return cluster

    return make


def _used_clusters():
    return [cluster for cluster in Cluster.running if cluster.changed or cluster.directory != cluster.home]


def _leftovers():
    """What runs now that a test started, on this machine and on the hosts of the clusters that it used."""
    holders = {pid for cluster in Cluster.running for pid in cluster.holder_pids()}
    found = descendants(os.getpid(), skip=holders)
    for cluster in _used_clusters():
        # After a cut or a crash, sshd waits for its lost client for hours. A changed cluster goes down anyway.
        excused = ("sshd", "sshd-session") if cluster.changed else ()
        found += [process for process in cluster.processes() if process not in found and process.name not in excused]
    return found


def _kill_leftovers():
    found = _leftovers()
    for process in found:
        process.kill()
    return not found


@pytest.fixture(autouse=True)
def _nothing_survives(request):
    """Fails a test that leaves a process or a Slurm job behind, and clears up for the next."""
    yield
    used = _used_clusters()
    clean = False
    try:
        if not request.node.stash.get(_FAILED, True):
            wait_until(
                lambda: not _leftovers(),
                lambda: "the test's processes to end; these survive:\n" + "\n".join(map(str, _leftovers())),
                SURVIVOR_TIMEOUT,
            )
            for cluster in used:
                if cluster.slurm and not cluster.changed:
                    wait_until(lambda cluster=cluster: not cluster.jobs(), "the test's Slurm jobs to end")
            clean = True
    finally:
        while Command.started:
            Command.started.pop().kill()
        if not clean:
            wait_until(_kill_leftovers, "the test's processes to die")
        reap_orphans()
        for cluster in used:
            cluster.directory = cluster.home
            if cluster.changed or not clean:
                cluster.down()


@pytest.fixture(autouse=True)
def _start(request, monkeypatch):
    monkeypatch.setattr(forked, "is_on", getattr(request, "param", None) == "forked")


def pytest_addoption(parser):
    parser.addoption("--preload", action="store_true", help="give --preload to every job that runs Python or a shell")
    parser.addoption("--torch", action="store_true", help="run only the tests that use PyTorch's environment")
    parser.addoption("--slow", action="store_true", help="run only the slow_ files and the tests marked slow")
    parser.addoption("--sanitized", action="store_true", help="leave out what does not suit a build with sanitizers")


def _mark_most_forked_cases_slow(items):
    """Every case runs plain, and a third of each test's cases run forked too."""
    counts = collections.Counter()
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("_start") == "forked":
            if counts[item.function] % 3:
                item.add_marker("slow")
            counts[item.function] += 1


def pytest_collection_modifyitems(config, items):
    def keep(is_wanted):
        config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
        items[:] = filter(is_wanted, items)

    if not config.getoption("preload"):
        _mark_most_forked_cases_slow(items)
    if config.getoption("slow"):
        keep(lambda item: item.get_closest_marker("slow") or item.path.name.startswith("slow_"))
    else:
        keep(lambda item: not item.get_closest_marker("slow"))
    if config.getoption("sanitized"):
        keep(sanitizers.suits)
    if config.getoption("torch"):
        keep(lambda item: "torch_python" in item.fixturenames)


def pytest_generate_tests(metafunc):
    name = metafunc.definition.path.name
    if metafunc.config.getoption("preload") and name != "test_preload.py":
        metafunc.parametrize("_start", ["forked"], indirect=True)
    elif name in RUN_BOTH_WAYS:
        metafunc.parametrize("_start", ["plain", "forked"], indirect=True)


def pytest_configure():
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clear up as after Ctrl-C.
    os.umask(0o022)  # A cluster's user reads what tests write.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    # Runs in one group divide a node's GPUs and cores among them, which tests that run side by side must not.
    os.environ["DLRUN_SHARE_GROUP"] = uuid.uuid4().hex


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    _forbid_skip_in_ci(report)
    if call.when == "call":
        item.stash[_FAILED] = report.failed
        if report.failed:
            report.sections += [("command", str(command)) for command in Command.started[-5:]]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _forbid_skip_in_ci(report)
    return report


def _forbid_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"with CI=true no test may be skipped. {report.longrepr[2]}"


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.write_sep("!", f"{len(skipped)} TESTS DID NOT RUN", red=True, bold=True)
        for reason in sorted({report.longrepr[2] for report in skipped}):
            terminalreporter.write_line(reason, red=True, bold=True)
