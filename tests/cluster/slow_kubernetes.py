"""examples/kubernetes against a real API server and Job controller, and with pods that come and go."""

import json
import re
import shlex
import signal

import pytest

from support import EXAMPLES, wait_until
from support.paths import CACHE, SEARCH_PATH
from support.pods import MANIFESTS, TRAIN, Kubelet, await_step, evict, finish, manifest, pods_of_job, pods_of_trainjob

each_example = pytest.mark.parametrize("example", [pods_of_job, pods_of_trainjob], ids=["job", "trainjob"])
each_index = pytest.mark.parametrize("index", [0, 1], ids=["leader", "follower"])


def tool_folder(name):
    if not (CACHE / name / "recipe").exists():
        pytest.skip(f"{name} is not set up: run ./dev test-slow")
    return CACHE / name / "bin"


@pytest.fixture
def cluster(make_cluster):
    cluster = make_cluster(4)
    cluster.write("train.py", TRAIN)
    return cluster


@pytest.fixture
def kubectl(cluster):
    """Runs a command beside a control plane, which listens on the loopback interface of the host "head"."""
    server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": "lab", "user": {"token": "lab"}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }
    cluster.write("config", json.dumps(config))
    cluster.write("tokens", "lab,lab,1,system:masters\n")
    env = {"PATH": f"{tool_folder('kubernetes')}:{SEARCH_PATH}", "KUBECONFIG": "config"}
    cluster.run("ssh-keygen", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", "key")
    api_server = (
        "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --cert-dir=/tmp/certificates"
        f" --advertise-address={cluster.address('head')} --token-auth-file=tokens --service-account-issuer=lab"
        " --service-account-key-file=key --service-account-signing-key-file=key"
    )
    controllers = "kube-controller-manager --kubeconfig=config --controllers=job,serviceaccount --secure-port=0"

    def run(line, **options):
        return cluster.run("sh", "-c", line, env=env, **options)

    servers = [cluster.start(*line.split(), env=env) for line in ["etcd --data-dir=/tmp/etcd", api_server]]
    wait_until(lambda: run("kubectl get --raw /readyz", status=None).status == 0, lambda: str(servers[1]), 300)
    servers.append(cluster.start(*controllers.split(), "--leader-elect=false", env=env))
    yield run
    for server in servers:
        server.send_signal(signal.SIGKILL)
        server.wait(None)


def test_the_job_is_valid_and_the_pods_that_kubernetes_makes_of_it_run(cluster, kubectl):
    for name in ["job.yaml", "volume.yaml"]:
        cluster.write(name, (MANIFESTS / name).read_text())
    make_secret, apply = re.findall(r"^#   (.*)", (MANIFESTS / "job.yaml").read_text(), re.M)
    kubectl(make_secret)
    assert list(json.loads(kubectl("kubectl get secret dlrun -o json").stdout)["data"]) == ["secret"]
    assert kubectl(f"{apply} --validate=strict --warnings-as-errors").stdout.count(" created") == 3
    misspelt = kubectl("sed s/subdomain/subDomain/ job.yaml | kubectl apply --validate=strict -f -", status=1)
    assert "subDomain" in misspelt.stderr

    def selected_pods():
        [(key, value)] = manifest("job.yaml")["Service"]["spec"]["selector"].items()
        items = json.loads(kubectl(f"kubectl get pods -o json -l {key}={value}").stdout)["items"]
        return len(items) == 2 and sorted(items, key=lambda pod: pod["spec"]["hostname"])

    kubelet = Kubelet(cluster)
    hosts = list(map(kubelet.place, wait_until(selected_pods)))
    kubelet.publish(*hosts)
    commands = list(map(kubelet.start, hosts))
    await_step(cluster, commands, 1, master=hosts[0])
    finish(cluster, commands)

    # The Job that Kubeflow's JobSet would make of the runtime.
    runtime, job = map(manifest("trainjob.yaml").get, ["TrainingRuntime", "TrainJob"])
    spec = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]
    spec["template"]["spec"]["containers"][0]["image"] = job["spec"]["trainer"]["image"]
    spec |= {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
    made = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train-node-0"}, "spec": spec}
    kubectl(f"echo {shlex.quote(json.dumps(made))} | kubectl create --validate=strict --dry-run=server -f -")


@pytest.mark.parametrize("kind", ["TrainingRuntime", "TrainJob"])
def test_kubeflows_own_models_know_every_field(machine, kind):
    """They drop what they do not know."""
    source = f"""
import json, sys
from kubeflow_trainer_api.models import TrainerV1alpha1{kind} as Model
print(Model.from_json(sys.stdin.read()).to_json())"""
    given = manifest("trainjob.yaml")[kind]
    assert (
        json.loads(machine.run(tool_folder("kubeflow") / "python", "-c", source, input=json.dumps(given)).stdout)
        == given
    )


def start_all(cluster, pods, **options):
    kubelet = Kubelet(cluster, **options)
    hosts = list(map(kubelet.place, pods))
    kubelet.publish(*hosts)
    return kubelet, hosts, list(map(kubelet.start, hosts))


@each_example
def test_pods_meet_although_no_name_resolves_at_first(cluster, example):
    kubelet = Kubelet(cluster)
    hosts = list(map(kubelet.place, example()))
    leader, follower = map(kubelet.start, hosts)
    follower.wait_for("the name does not resolve", stream="stderr")
    leader.wait_for("missing: node rank 1", stream="stderr")
    kubelet.publish(hosts[0])
    await_step(cluster, [leader, follower], 1, master=hosts[0])
    finish(cluster, [leader, follower])


@each_example
@each_index
def test_a_lost_pod_is_replaced_while_its_name_still_has_the_old_address(cluster, example, index):
    kubelet, hosts, commands = start_all(cluster, example())
    await_step(cluster, commands, 1, master=hosts[0])
    cluster.crash(hosts[index])
    commands[index].wait(None)
    hosts[index] = kubelet.place(example()[index])
    commands[index] = kubelet.start(hosts[index])
    commands[1 - index].wait_for("lost", stream="stderr")
    kubelet.publish(*hosts)
    await_step(cluster, commands, 2, master=hosts[0])
    finish(cluster, commands)


@each_index
def test_an_evicted_pods_replacement_comes_while_the_ranks_are_still_saving(cluster, index):
    slow_to_stop = """
def stop(*_):
    print("stopping", flush=True)
    while not os.path.exists("saved"):
        time.sleep(0.1)
    os._exit(0)
signal.signal(signal.SIGTERM, stop)"""
    cluster.write("train.py", "import os, signal, time" + slow_to_stop + TRAIN)
    pods = pods_of_job()
    kubelet, old_hosts, old = start_all(cluster, pods)
    await_step(cluster, old, 1, master=old_hosts[0])
    evict(old[index])
    for command in old:
        command.wait_for("stopping", count=4)
    hosts = list(map(kubelet.place, pods))
    kubelet.publish(*old_hosts, hosts[index])
    early = kubelet.start(hosts[index])
    early.wait_for("still starting", stream="stderr")
    cluster.write("saved", "")
    for command in old:
        command.wait(143)  # Not 0, or Kubernetes would count the index as done.
    kubelet.publish(*hosts)
    commands = [early if host == hosts[index] else kubelet.start(host) for host in hosts]
    await_step(cluster, commands, 2, master=hosts[0])
    finish(cluster, commands)


def test_training_that_loses_both_pods_in_turn_ends_with_the_weights_of_an_unbroken_run(cluster, torch_env):
    pause = """
import os, time
def main(advance=Training.advance, run=main):
    def advance_when_allowed(self):
        while os.path.exists(f"pause-{self.step}"):
            time.sleep(0.1)
        return advance(self)
    Training.advance = advance_when_allowed
    run()
if __name__"""
    cluster.write("train.py", (EXAMPLES / "resume.py").read_text().replace("if __name__", pause))
    unbroken = cluster.run("dlrun", "-n2", "--output-dir=unbroken", "train.py", env=torch_env, timeout=300)
    [weights] = set(re.findall(r"weights \w+ after step 100", unbroken.stdout))

    pauses = {step: cluster.write(f"pause-{step + 5}", "") for step in [20, 60]}
    pods = pods_of_trainjob()
    kubelet, hosts, commands = start_all(cluster, pods, env=torch_env | {"CUDA_VISIBLE_DEVICES": "0"})
    for index, (step, pause_file) in enumerate(pauses.items()):
        commands[0].wait_for(f"^step {step}:", timeout=300)
        cluster.crash(hosts[index])
        commands[index].wait(None)
        pause_file.unlink()
        hosts[index] = kubelet.place(pods[index])
        kubelet.publish(*hosts)
        commands[index] = kubelet.start(hosts[index])
        commands[0].wait_for(f"^resumed at step {step} ", timeout=300)
    for command in commands:
        assert weights in command.wait(timeout=300).stdout
