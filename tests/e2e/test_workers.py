"""What a worker finds when it starts: variables, arguments, directory, descriptors and signals."""

import ipaddress
import os
import signal

import pytest

from support.layouts import DEEP, NAMED, PLAIN, SIMULATED, await_file, every_layout, flat_and_deep

AWKWARD = [b"", b" ", b"a b", b"'", b'"', b"\\", b"$HOME", b"`id`", b"*", b"a\nb", b"\r", b"-n", b"--", b"--help"]
AWKWARD += [b"\xff\xfe", b"\xc3", "é漢".encode(), b"{rank}", b"%s", b"a=b", bytes(range(1, 256))]


def environments(dlrun, layout, *flags, **options):
    layout.run(dlrun, *flags, "sh", "-c", "cat /proc/$$/environ > env$RANK", **options)
    files = [os.fsdecode((dlrun.directory / f"env{rank}").read_bytes()) for rank in layout.ranks]
    return [dict(entry.split("=", 1) for entry in text.split("\0")[:-1]) for text in files]


@every_layout
def test_ranks_are_numbered_by_node_in_source_order(dlrun, layout):
    nodes = list(dict.fromkeys(layout.hosts))
    found = environments(dlrun, layout)
    for rank, host in enumerate(layout.hosts):
        local_rank = layout.hosts[:rank].count(host)
        expected = {
            "RANK": rank,
            "ROLE_RANK": rank,
            "LOCAL_RANK": local_rank,
            "GROUP_RANK": nodes.index(host),
            "WORLD_SIZE": layout.size,
            "ROLE_WORLD_SIZE": layout.size,
            "LOCAL_WORLD_SIZE": layout.hosts.count(host),
            "GROUP_WORLD_SIZE": len(nodes),
            "ROLE_NAME": "default",
            "TORCHELASTIC_RESTART_COUNT": 0,
            "OMPI_COMM_WORLD_RANK": rank,
            "OMPI_COMM_WORLD_SIZE": layout.size,
            "OMPI_COMM_WORLD_LOCAL_RANK": local_rank,
            "OMPI_COMM_WORLD_LOCAL_SIZE": layout.hosts.count(host),
            "HOROVOD_RANK": rank,
            "HOROVOD_LOCAL_RANK": local_rank,
            "HOROVOD_HOSTNAME": host,
            "CROSS_RANK": nodes.index(host),
            "DLRUN_HOST": host,
            "DLRUN_ATTEMPT": 0,
            "DLRUN_WRITER_RANK": 0,
            "DLRUN_IS_WRITER": int(rank == 0),
            "DLRUN_IS_NODE_LEADER": int(local_rank == 0),
        }
        assert {name: found[rank].get(name) for name in expected} == {k: str(v) for k, v in expected.items()}
    for name in ["MASTER_ADDR", "MASTER_PORT", "DLRUN_JOB_ID", "TORCHELASTIC_RUN_ID", "JAX_COORDINATOR_ADDRESS"]:
        assert len({variables[name] for variables in found}) == 1
    assert ipaddress.ip_address(found[0]["MASTER_ADDR"]).is_loopback


def test_gpu_ids_are_opaque(dlrun):
    ids = ["GPU-8f2a", "7", "GPU-77ab"]
    found = environments(dlrun, PLAIN, env={"CUDA_VISIBLE_DEVICES": ",".join(ids)})
    assert [each["DLRUN_GPU"] for each in found] == ids
    assert [each["DLRUN_DEVICE"] for each in found] == ["0", "1", "2"]
    assert {each["CUDA_VISIBLE_DEVICES"] for each in found} == {",".join(ids)}


def test_an_outer_jobs_identity_does_not_leak_in(dlrun):
    outer = {"RANK": 9, "WORLD_SIZE": 99, "MASTER_PORT": 1, "DLRUN_GPU": 5, "PMI_RANK": 9, "OMPI_COMM_WORLD_RANK": 9}
    for variables in environments(dlrun, NAMED, env=outer):
        assert [name for name, value in outer.items() if variables.get(name) == str(value)] == []


def test_the_secret_of_join_mode_reaches_no_worker(dlrun):
    secrets = {"DLRUN_SECRET": "hunter2", "DLRUN_SECRET_FILE": "/keys/hunter2"}
    assert "hunter2" not in str(environments(dlrun, SIMULATED, "-x", "DLRUN_SECRET", env=secrets))


def test_a_framework_that_requeues_itself_sees_no_run_id(dlrun):
    outer = {"TORCHELASTIC_RUN_ID": "outer", "SLURM_JOB_ID": 1}
    for variables in environments(dlrun, SIMULATED, "--requeue=framework", env=outer):
        assert "TORCHELASTIC_RUN_ID" not in variables
        assert variables["SLURM_PROCID"] == variables["RANK"]


def test_accelerate_is_kept_to_cpus_only_in_a_rehearsal_without_gpus(dlrun):
    assert environments(dlrun, SIMULATED)[0]["ACCELERATE_USE_CPU"] == "true"
    assert "ACCELERATE_USE_CPU" not in environments(dlrun, SIMULATED, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"})[0]
    assert "ACCELERATE_USE_CPU" not in environments(dlrun, PLAIN)[0]


def test_defaults_give_way_to_the_user(dlrun):
    defaults = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    assert defaults.items() <= environments(dlrun, SIMULATED)[3].items()
    own = {"OMP_NUM_THREADS": "6", "GLOO_SOCKET_IFNAME": "mine0", "NCCL_SOCKET_IFNAME": "^docker"}
    assert own.items() <= environments(dlrun, SIMULATED, env=own)[3].items()


def test_x_wins_over_a_file_which_wins_over_the_shell(dlrun):
    dlrun.write("vars", "A=file\nB='from $file'\n")
    flags = ["-x", "A=flag=1", "--env-file", "vars", "-x", "EMPTY=", "-x", "DISPLAY"]
    found = environments(dlrun, DEEP, *flags, env=dict.fromkeys(["A", "B", "C", "EMPTY", "DISPLAY"], "shell"))[2]
    expected = {"A": "flag=1", "B": "from $file", "C": "shell", "EMPTY": "", "DISPLAY": "shell"}
    assert expected.items() <= found.items()


@every_layout
def test_arguments_arrive_byte_for_byte(dlrun, layout):
    words = [*AWKWARD, *[b"\xfe" * 100_000] * 8]
    layout.run(dlrun, "sh", "-c", 'printf "%s\\0" "$@" > "args$RANK"', "sh", *words)
    for rank in layout.ranks:
        assert (dlrun.directory / f"args{rank}").read_bytes().split(b"\0")[:-1] == words


@every_layout
def test_variables_arrive_byte_for_byte(dlrun, layout):
    inherited = {f"V{index}": os.fsdecode(value) for index, value in enumerate(AWKWARD)}
    inherited |= {"BASH_FUNC_module%%": "() {  echo x\n}", os.fsdecode(b"odd.\xff name"): "1", "BIG": "x" * 100_000}
    given = {f"X{index}": os.fsdecode(value) for index, value in enumerate(AWKWARD)}
    flags = [word for name, value in given.items() for word in ["-x", f"{name}={value}"]]
    for variables in environments(dlrun, layout, *flags, env=inherited):
        assert (inherited | given).items() <= variables.items()


@flat_and_deep
def test_the_directory_arrives_byte_for_byte(dlrun, layout):
    folder = dlrun.directory / os.fsdecode(b"a b'\"$x\xff\n*")
    folder.mkdir()
    layout.run(dlrun, "sh", "-c", 'printf %s "$PWD" > "here$RANK"', cwd=folder)
    assert {(folder / f"here{rank}").read_bytes() for rank in layout.ranks} == {os.fsencode(folder)}


def test_a_linked_directory_keeps_the_shells_name_unless_that_is_stale(dlrun):
    real, link = dlrun.directory / "real", dlrun.directory / "link"
    real.mkdir()
    link.symlink_to(real)
    assert dlrun.run("-n1", "printenv", "PWD", cwd=link, env={"PWD": link}).lines == [str(link)]
    assert dlrun.run("-n1", "printenv", "PWD", cwd=link, env={"PWD": "/"}).lines == [str(real)]


def test_a_worker_has_only_the_standard_descriptors(machine):
    done = machine.run("bash", "-c", "dlrun --simulate -N2 --log-dir logs sh -c 'ls /proc/$$/fd; :' 7</dev/null")
    assert done.lines == ["0", "0", "1", "1", "2", "2"]


@pytest.mark.parametrize("inherited", ["--default-signal", "--ignore-signal", "--block-signal"])
def test_a_worker_starts_with_no_signal_blocked_or_ignored(machine, inherited):
    done = machine.run("env", inherited, "dlrun", "-n1", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    standard = (1 << signal.SIGSYS) - 1
    assert [int(line.split()[1], 16) & standard for line in done.lines] == [0, 0]


def test_a_worker_keeps_the_users_limits_and_umask(machine):
    done = machine.run("bash", "-c", "ulimit -Sn 100; umask 027; dlrun -n1 sh -c 'ulimit -n; umask'")
    assert done.stdout == "100\n0027\n"


def test_a_worker_may_run_dlrun(dlrun):
    inner = "dlrun -n2 sh -c 'echo $OUTER.$RANK/$WORLD_SIZE'"
    done = PLAIN.run(dlrun, "sh", "-c", f"OUTER=$RANK {inner}")
    assert done.lines == [f"{outer}.{inner}/2" for outer in range(3) for inner in range(2)]


def test_simulation_is_announced_once(dlrun):
    assert dlrun.run(*SIMULATED.flags, "true").stderr == "dlrun: simulating 2 nodes with 2 GPUs each on this machine\n"


def test_twenty_jobs_at_once_have_their_own_ports_and_ids(dlrun):
    script = f"echo $MASTER_PORT $DLRUN_JOB_ID $JOB; {await_file('go')}"
    jobs = [[NAMED, DEEP][n % 5 == 0].start(dlrun, "sh", "-c", script, env={"JOB": n}) for n in range(20)]
    for job in jobs:
        job.wait_for(r"\n")
    dlrun.write("go", "")
    ports, ids, numbers = zip(*[line.split() for job in jobs for line in set(job.wait().lines)], strict=True)
    assert numbers == tuple(map(str, range(20)))
    assert len(set(ports)) == len(set(ids)) == 20


def test_rank_0_can_listen_on_the_master_port(dlrun):
    code = """
import os, socket
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
with socket.create_server(("", address[1])), socket.create_connection(address):
    print("connected")
"""
    assert dlrun.run("-n1", "--store=rank0", "python", "-c", code).stdout == "connected\n"
