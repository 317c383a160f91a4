"""--tf-config and --horovod-gloo, without the frameworks, which CI does not install."""

import json

# As gRPC does, each worker listens on its own entry.
TENSORFLOW_STYLE = """
import json, os, socket
config = json.loads(os.environ["TF_CONFIG"])
workers = [(host, int(port)) for host, port in (entry.split(":") for entry in config["cluster"]["worker"])]
assert config["task"] == {"type": "worker", "index": int(os.environ["RANK"])}
socket.create_server(workers[config["task"]["index"]]).close()
print(json.dumps(workers))
"""

HOROVOD_CLIENT = """
import http.client, os
rank, size = int(os.environ["HOROVOD_RANK"]), int(os.environ["HOROVOD_SIZE"])
server = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])

def ask(method, path, body=None):
    connection = http.client.HTTPConnection(*server)
    connection.request(method, path, body)
    response = connection.getresponse()
    return response.status, response.read()
"""

MEET = """
def value_of(rank):
    return bytes(range(256)) * 20_000 * rank  # From empty to more than a socket holds.

assert ask("PUT", f"/global/{rank}", value_of(rank))[0] == 200
for other in range(size):
    while (answer := ask("GET", f"/global/{other}"))[0] == 404:
        pass
    assert answer == (200, value_of(other))
assert ask("DELETE", f"/global/{rank}")[0] == 200
while ask("GET", "/global/0")[0] != 404:
    pass
print(ask("GET", "/no-key")[0], os.environ["HOROVOD_CONTROLLER"], os.environ["HOROVOD_GLOO_IFACE"])
"""


def test_tf_config_gives_each_worker_a_port_on_its_own_host(ssh_cluster):
    done = ssh_cluster.run("dlrun", "-H", "n1:2,n2:1", "--tf-config", "python", "-c", TENSORFLOW_STYLE)
    assert done.lines == done.lines[:1] * 3
    workers = json.loads(done.lines[0])
    assert [address for address, _ in workers] == [ssh_cluster.address(host) for host in ["n1", "n1", "n2"]]
    assert workers[0] != workers[1]


def test_horovods_store_serves_every_host_and_forgets_a_finished_scope(ssh_cluster):
    done = ssh_cluster.run("dlrun", "-H", "n1:2,n2:1", "--horovod-gloo", "python", "-c", HOROVOD_CLIENT + MEET)
    assert (done.lines, done.stderr) == (["400 gloo eth0"] * 3, "")


def test_horovods_store_refuses_a_host_outside_the_job(ssh_cluster):
    job = ssh_cluster.start("dlrun", "-H", "n1,n2", "--horovod-gloo", "sh", "-c", "env | grep ^HOROVOD; exec cat")
    job.wait_for("^HOROVOD_.*\n", count=2 * 12)
    variables = dict(line.split("=") for line in job.lines)
    call = ["python", "-c", HOROVOD_CLIENT + "print(ask('GET', '/a/b')[0])"]
    assert ssh_cluster.run(*call, host="n2", env=variables).lines == ["404"]
    assert ssh_cluster.run(*call, host="n3", env=variables, status=1).lines == []
    job.wait_for(f"Horovod's store refused {ssh_cluster.address('n3')}", stream="stderr")
    job.close_stdin()
    job.wait()


def test_neither_is_offered_unasked(dlrun):
    stale = {"TF_CONFIG": "{}", "HOROVOD_GLOO_RENDEZVOUS_PORT": "1"}
    names = {line.split("=")[0] for line in dlrun.run("-n1", "env", env=stale).lines}
    assert "HOROVOD_RANK" in names
    assert names.isdisjoint([*stale, "HOROVOD_CONTROLLER"])
