"""The commands and variables of examples/kubernetes. slow_kubernetes.py has the other cases."""

from support.pods import TRAIN, Kubelet, await_step, finish, pods_of_job


def test_a_follower_waits_for_the_leaders_replacement_to_pull_its_image(make_cluster):
    cluster = make_cluster(3)
    cluster.write("train.py", TRAIN)
    kubelet, pods = Kubelet(cluster), pods_of_job()
    first, second = map(kubelet.place, pods)
    kubelet.publish(first, second)
    leader, follower = map(kubelet.start, [first, second])
    await_step(cluster, [leader, follower], 1, master=first)

    cluster.crash(first)
    leader.wait(None)
    replacement = kubelet.place(pods[0])
    kubelet.publish(replacement, second)
    follower.wait_for("still starting: .*Connection refused", stream="stderr")
    leader = kubelet.start(replacement)
    await_step(cluster, [leader, follower], 2, master=replacement)
    finish(cluster, [leader, follower])
