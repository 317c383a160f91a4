"""The pods of examples/kubernetes, run on the test cluster."""

import copy
import re
import signal

import yaml

from support.paths import EXAMPLES
from support.processes import wait_until

MANIFESTS = EXAMPLES / "kubernetes"
INDEX = "batch.kubernetes.io/job-completion-index"
_SECRETS = {("dlrun", "secret"): "what the examples' first command makes\n"}

# Each attempt saves the step after the one that it resumed from, and then waits for the file `enough`.
TRAIN = """
import os, time, dlrun
job = dlrun.current()
step = int((job.resume_from / "step").read_text()) + 1 if job.resume_from else 1
with job.checkpoint(step) as directory:
    if job.is_writer:
        (directory / "step").write_text(str(step))
print(f"step {step} rank {job.rank}/{job.world_size} master {os.environ['MASTER_ADDR']}", flush=True)
while not os.path.exists("enough"):
    time.sleep(0.2)
"""


def manifest(name):
    """A file's objects, by kind."""
    return {item["kind"]: item for item in yaml.safe_load_all((MANIFESTS / name).read_text())}


def _indexed_pod(job_name, spec, index):
    """What Kubernetes' Job controller makes."""
    spec = copy.deepcopy(spec) | {"hostname": f"{job_name}-{index}"}
    spec["containers"][0]["env"].append({"name": "JOB_COMPLETION_INDEX", "value": str(index)})
    return {"metadata": {"annotations": {INDEX: str(index)}}, "spec": spec}


def pods_of_job():
    service, job = map(manifest("job.yaml").get, ["Service", "Job"])
    name, spec = job["metadata"]["name"], job["spec"]["template"]["spec"]
    # Without these, the pods have no names.
    assert (service["metadata"]["name"], service["spec"]["clusterIP"]) == (spec["subdomain"], "None")
    assert service["spec"]["selector"] == {"batch.kubernetes.io/job-name": name}
    return [_indexed_pod(name, spec, index) for index in range(job["spec"]["completions"])]


def pods_of_trainjob():
    """What the torch and jobset plugins of Kubeflow Trainer 2.3 add, for a job with GPUs."""
    runtime, job = map(manifest("trainjob.yaml").get, ["TrainingRuntime", "TrainJob"])
    assert job["spec"]["runtimeRef"] == {"kind": runtime["kind"], "name": runtime["metadata"]["name"]}
    assert "torch" in runtime["spec"]["mlPolicy"]
    name, trainer = job["metadata"]["name"], job["spec"]["trainer"]
    [replicated] = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    spec = replicated["template"]["spec"]["template"]["spec"] | {"subdomain": name}
    [container] = spec["containers"]
    container |= {"command": trainer["command"], "resources": trainer["resourcesPerNode"]}
    container["env"] += [
        {"name": "PET_NNODES", "value": str(trainer["numNodes"])},
        {"name": "PET_NPROC_PER_NODE", "value": "auto"},
        {"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}},
        {"name": "PET_MASTER_ADDR", "value": f"{name}-node-0-0.{name}"},
        {"name": "PET_MASTER_PORT", "value": "29500"},
    ]
    return [_indexed_pod(f"{name}-{replicated['name']}-0", spec, index) for index in range(trainer["numNodes"])]


def _value_of(variable, pod):
    match variable:
        case {"value": value}:
            return value
        case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
            return _SECRETS[name, key]
        case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
            group, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
            return pod["metadata"][group][key]
    raise AssertionError(variable)


class Kubelet:
    """Gives each pod a host of its own, and so a new address. The hosts files stand for the cluster's name server.

    The cluster's directory is the image's working directory, and has a folder for each claim.
    """

    def __init__(self, cluster, env=None):
        self._cluster = cluster
        self._env = env or {}
        self._free = list(cluster.nodes)
        self._pods = {}
        self._published = []

    def place(self, pod):
        """Returns the pod's host. No other pod can resolve its name yet."""
        host, spec = self._free.pop(0), pod["spec"]
        self._pods[host] = pod
        self._write_hosts_files()
        steps = [f"hostname {spec['hostname']}", "mount -t tmpfs tmpfs /mnt"]
        claims = {it["name"]: it.get("persistentVolumeClaim") for it in spec["volumes"]}
        for mount in spec["containers"][0]["volumeMounts"]:
            if claim := claims[mount["name"]]:
                folder = self._cluster.write(f"{claim['claimName']}/.claim", "").parent
                steps.append(f"mount --mkdir --bind {folder} {mount['mountPath']}")
        self._cluster.run_as_root(host, "sh", "-c", " && ".join(steps))
        return host

    def publish(self, *hosts):
        """From now on, the names of just these pods resolve."""
        self._published = hosts
        self._write_hosts_files()

    def start(self, host):
        """The command is process 1, as in a container. It notices a silent pod sooner than the example's does."""
        pod = self._pods[host]
        [container] = pod["spec"]["containers"]
        env = {variable["name"]: _value_of(variable, pod) for variable in container["env"]}
        program, *words = (re.sub(r"\$\((\w+)\)", lambda it: env[it[1]], word) for word in container["command"])
        gpus = ",".join(map(str, range(int(container["resources"]["limits"]["nvidia.com/gpu"]))))
        env |= {"HOME": "/tmp", "CUDA_VISIBLE_DEVICES": gpus} | self._env
        alone = ["unshare", "--map-current-user", "--pid", "--mount-proc", "--kill-child"]
        return self._cluster.start(*alone, program, "--node-timeout=3", *words, host=host, env=env)

    def _write_hosts_files(self):
        def line(host, suffix=""):
            spec = self._pods[host]["spec"]
            return f"{self._cluster.address(host)} {spec['hostname']}.{spec['subdomain']}{suffix}\n"

        for host, pod in self._pods.items():
            own = line(host, f".default.svc.cluster.local {pod['spec']['hostname']}")
            self._cluster.set_hosts_file(host, "127.0.0.1 localhost\n" + own + "".join(map(line, self._published)))


def evict(command):
    wait_until(command.descendants)[0].send_signal(signal.SIGTERM)


def await_step(cluster, commands, step, master):
    """Every rank of the example's two pods has saved that step of TRAIN."""
    for index, command in enumerate(commands):
        found = command.wait_for(rf"^step {step} rank (\d)/8 master (.*)", count=4)
        assert sorted(found) == [(str(4 * index + local), cluster.address(master)) for local in range(4)]


def finish(cluster, commands):
    cluster.write("enough", "")
    for command in commands:
        command.wait()
