"""Open MPI and MPICH programs across hosts."""

from support.mpi import MPICH, OPEN_MPI, each_library, world
from support.remote import DEEP_TREE
from support.slurm import Batch, salloc

# Over TCP, Debian's MPICH 4.0.2 sometimes hangs in MPI_Finalize, under its own mpiexec too. So it ends by aborting.
BOTH = ["sh", "-c", f"{OPEN_MPI} && exec {MPICH} abort 0"]
ABORTED = 42


def test_uneven_hosts_over_ssh(ssh_cluster):
    hosts = f"n3:1,{ssh_cluster.address('n2')}:2,n1:1"
    done = ssh_cluster.run("dlrun", "-H", hosts, *BOTH, env=DEEP_TREE, status=ABORTED)
    assert done.lines == sorted(world(1, 2, 1) * 2)


def test_the_network_is_the_one_that_dlrun_found(make_cluster):
    cluster = make_cluster(2)
    cluster.add_decoy()
    done = cluster.run("dlrun", "-H", "n1,n2", *BOTH, status=ABORTED)
    assert done.lines == sorted(world(1, 1) * 2)


def test_ucxs_own_file_holds(ssh_cluster):
    show = ["dlrun", "-H", "n1,n2", "sh", "-c", "echo ${UCX_NET_DEVICES-unset}"]
    assert ssh_cluster.run(*show).lines == ["eth0"] * 2
    ssh_cluster.write("site/ucx.conf", "UCX_NET_DEVICES=all\n")
    assert ssh_cluster.run(*show, env={"UCX_CONFIG_DIR": ssh_cluster.directory / "site"}).lines == ["unset"] * 2


def test_in_a_batch_job(slurm_cluster):
    job = Batch(slurm_cluster, "-N2 --ntasks-per-node=2", "dlrun", *BOTH).wait(ABORTED)
    assert job.lines == sorted(world(2, 2) * 2)


@each_library
def test_an_abort_in_an_allocation_names_its_rank(slurm_cluster, program):
    done = slurm_cluster.run(*salloc("-w n1,n2"), "dlrun", "--nproc-per-node=1", program, "abort", 1, status=ABORTED)
    assert "rank 1 on n2 aborted the job with code 42" in done.stderr


def test_a_worker_can_start_a_step_with_its_own_world(slurm_cluster):
    step = f"[ $RANK != 0 ] || exec srun --overlap --mpi=pmix -N1 -n2 --ntasks-per-node=2 {OPEN_MPI}"
    done = slurm_cluster.run(*salloc("-N2 --ntasks-per-node=2"), "dlrun", "sh", "-c", step)
    assert done.lines == world(2)
