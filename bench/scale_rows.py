"""Large jobs: real ones on this machine, and larger ones in the simulator (tests/sim/large_job.hpp)."""

import functools

from bench import measure
from bench.rows import MANY_HOSTS, Contender, Row, Target, bare, dlrun, hydra
from support import BUILD

LARGE_JOB = BUILD / "tests" / "large_job"
WORKER = ["/bin/echo", "hello"]
SLOTS = ",".join(f"n{number}:8" for number in range(1, MANY_HOSTS + 1))
LIMITED = ["prlimit", "--nofile=1024:"]
SMALLER = "410 nodes"


def simulate(place, *argv):
    """The figures of a job that succeeds, and of one that fails."""
    return [dict(map(str.split, place.run(*argv, ending).lines)) for ending in ["success", "failure"]]


simulate_once = functools.cache(simulate)


def simulated(name, title, figure, unit, *, size=1, target=None, repetitions=1):
    def larger_figure(place, contender):
        jobs = (simulate_once if repetitions == 1 else simulate)(place, *contender.argv)
        return max(int(job[figure]) for job in jobs) / size

    return Row(
        f"sim-{name}",
        f"Simulated, 4,096 nodes x 8: {title}",
        larger_figure,
        [Contender("dlrun", [LARGE_JOB, 4096]), Contender(SMALLER, [LARGE_JOB, 410])],
        unit=unit,
        repetitions=repetitions,
        target=target,
        warms_up=False,
    )


LINEAR = Target(11, times=SMALLER)

ROWS = [
    Row(
        "many-ranks",
        "1,024 x `/bin/echo`, one node, under `ulimit -Sn 1024`",
        functools.partial(measure.elapsed_ms, lines=1024),
        [dlrun("-n1024", *WORKER, within=LIMITED), bare(1024, *WORKER)],
    ),
    Row(
        "many-hosts",
        f"{MANY_HOSTS} hosts x 8 x `/bin/echo`, over ssh",
        functools.partial(measure.elapsed_ms, lines=8 * MANY_HOSTS),
        [
            dlrun("-H", SLOTS, *WORKER, place="many hosts"),
            dlrun("-H", SLOTS, *WORKER, name="dlrun, flat", place="many hosts", env={"DLRUN_FAN_OUT": MANY_HOSTS}),
            hydra("-hosts", SLOTS, "-n", 8 * MANY_HOSTS, *WORKER, place="many hosts"),
        ],
        warms_up=False,
    ),
    simulated("messages", "messages on all links", "job_frames", "frames", target=LINEAR),
    simulated("bytes", "bytes on all links", "job_bytes", "MB", size=1e6, target=LINEAR),
    simulated("root", "messages to and from the launcher", "job_frames_at_root", "frames"),
    simulated("barrier", "those for one barrier", "barrier_frames_at_root", "frames"),
    simulated("output", "those for a line from each rank", "output_frames_at_root", "frames"),
    simulated("end", "those for the failure of every rank", "end_frames_at_root", "frames"),
    simulated("cpu", "the launcher's CPU time", "root_cpu_ms", "ms", target=Target(1000), repetitions=3),
    simulated("memory", "the launcher's peak memory", "root_bytes_resident", "MB", size=1e6, target=Target(100)),
    simulated("launch", "modelled time until every rank runs", "launch_ms", "ms"),
]
