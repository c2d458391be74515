"""Multi-node training. The two nodes are network namespaces that are connected only to each other."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest
from conftest import read_weights
from darknet_process import DarknetProcess

RUN_OPTIONS = {"max_batches": 300, "width": 64, "height": 64, "data": "savelast=50\n"}


@pytest.fixture
def nodes():
    """For each node, the command prefix that runs a program in its namespace."""
    if subprocess.run(["unshare", "-rn", "ip", "link", "add", "type", "veth"], check=False).returncode != 0:
        pytest.skip("this system does not allow unprivileged network namespaces")
    keep_alive = ["sh", "-c", "echo && exec cat"]
    with ExitStack() as stack:

        def create_namespace(*args):
            owner = stack.enter_context(
                subprocess.Popen([*args, *keep_alive], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            owner.stdout.readline()
            return ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(owner.pid)]

        first = create_namespace("unshare", "-rn")
        second = create_namespace(*first, "unshare", "-n")
        subprocess.run(
            [*first, "ip", "link", "add", "veth0", "type", "veth", "peer", "veth0", "netns", second[-1]], check=True
        )
        for number, node in enumerate((first, second), 1):
            script = f"ip addr add 10.7.0.{number}/24 dev veth0 && ip link set veth0 up && ip link set lo up"
            subprocess.run([*node, "sh", "-c", script], check=True)
        yield first, second


@pytest.fixture
def start_nodes(nodes, tmp_path):
    """Returns a function that starts a command on both nodes, in separate directories, with per-rank flags and env."""
    with ExitStack() as stack:

        def start(
            command, flags=lambda rank: ["-machines", 2, "-rank", rank, "-rendezvous", "10.7.0.1"], env=lambda _: {}
        ):
            (tmp_path / "other").mkdir(exist_ok=True)
            for name in ("my.data", "net.v1.cfg"):
                (tmp_path / "other" / name).write_bytes((tmp_path / name).read_bytes())
            return [
                stack.enter_context(
                    DarknetProcess(
                        [*command, "-interface", "veth0", *flags(rank)], directory, prefix=nodes[rank], env=env(rank)
                    )
                )
                for rank, directory in enumerate((tmp_path, tmp_path / "other"))
            ]

        yield start


def test_two_nodes_restart_together_and_match_a_single_node(darknet, start_nodes, train_args, tmp_path):
    command = train_args("-seed", 1, "-threads", 1, **RUN_OPTIONS)
    first, second = start_nodes([*command, "-workers", 2])
    first.wait_for_iteration(60)
    os.kill(second.get_worker_pids()[0], signal.SIGKILL)
    first.wait_for_exit()
    second.wait_for_exit()
    assert "worker 2 was terminated by signal 9" in second.stderr
    assert "Restarting from deep/backup/net_last.weights" in first.stderr
    assert second.stdout == ""
    assert not (tmp_path / "other/deep").exists()
    multi_node_weights = read_weights(tmp_path, "final")
    darknet(*command, "-workers", 4)
    assert read_weights(tmp_path, "final") == multi_node_weights


@pytest.mark.parametrize(
    "variables",
    [
        "WORLD_SIZE=2 RANK={} LOCAL_WORLD_SIZE=1 MASTER_ADDR=10.7.0.1 MASTER_PORT=29500",
        "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_PROCID={} SLURM_STEP_NODELIST=10.7.0.[1-2] SLURM_JOB_ID=77",
    ],
)
def test_launcher_variables_replace_the_flags(start_nodes, train_args, variables):
    runs = start_nodes(
        train_args(), lambda _: [], lambda rank: dict(item.split("=") for item in variables.format(rank).split())
    )
    for run in runs:
        run.wait_for_exit()
    assert "2 workers average" in runs[0].stderr
    assert (
        f"node 1 of 2, from {variables.split('=')[0]}. Waiting up to 600s for the others at 10.7.0.1" in runs[1].stderr
    )


def test_mismatched_node_configurations_are_reported(start_nodes, train_args):
    runs = start_nodes(
        train_args("-machines", 2, "-rendezvous", "10.7.0.1"), lambda rank: ["-rank", rank, "-sync_every", 2 + rank]
    )
    for run in runs:
        run.wait_for_exit(1)
        assert re.search(r"worker 0 has .*-sync_every 2.* worker 1 has .*-sync_every 3", run.stderr)


def test_a_link_failure_stops_both_nodes_within_the_timeout(nodes, start_nodes, train_args):
    runs = start_nodes(train_args("-timeout", 4, max_batches=10**6))
    runs[0].wait_for_iteration(10)
    subprocess.run([*nodes[1], "ip", "link", "set", "veth0", "down"], check=True)
    deadline = time.monotonic() + 4 + 3
    for run in runs:
        run.wait_for_exit(1, timeout=deadline - time.monotonic())
        assert "did not respond within 4s; check the other machines' logs and the network" in run.stderr
