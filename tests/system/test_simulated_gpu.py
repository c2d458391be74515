"""Multi-GPU training and NCCL failures, on the simulator of tests/sim."""

import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from conftest import ITERATION_LINE, parse_weights, read_weights, run_darknet, write_training_files

RUN_OPTIONS = {"width": 32, "height": 32, "batch": 8, "max_batches": 6, "data": "savelast=3\n"}


@pytest.fixture(scope="module")
def train_in_directory(gpu, shapes, tmp_path_factory):
    def train(directory, *flags, config="", gpus="0,1,2,3", sync_every=2, **options):
        flags = "-gpus", gpus, "-seed", 1, "-sync_every", sync_every, *flags
        args = write_training_files(directory, shapes, *flags, **RUN_OPTIONS)
        return run_darknet(*args, cwd=directory, **gpu(config=f"devices=4,{config}"), **options)

    # One process fills the self-test and autotune cache, so that the workers do not each repeat that work.
    warmup_directory = tmp_path_factory.mktemp("warmup")
    warmup_args = write_training_files(warmup_directory, shapes, width=32, height=32, batch=2, max_batches=1)
    run_darknet(*warmup_args, cwd=warmup_directory, **gpu())
    return train


@pytest.fixture
def train_on_gpus(train_in_directory, tmp_path):
    return partial(train_in_directory, tmp_path)


@pytest.fixture(scope="module")
def two_gpu_weights(train_in_directory, tmp_path_factory):
    """The result over Gloo. Sums of two values do not depend on their order, so NCCL gives the same bytes."""
    directory = tmp_path_factory.mktemp("reference")
    train_in_directory(directory, "-no_nccl", gpus="0,1")
    return read_weights(directory, "final")


def test_four_workers_split_the_batch_and_each_use_only_their_gpu(train_on_gpus, tmp_path):
    result = train_on_gpus(sync_every=1)
    assert "through NCCL" in result.stderr
    assert re.findall(r"Device: GPU (\d) .*worker (\d)", result.stderr) == [(str(i), str(i)) for i in range(4)]
    assert [int(images) for _, images in re.findall(ITERATION_LINE, result.stdout)] == [8, 16, 24, 32, 40, 48]
    # Indexed by worker and device: context flag, launch count and allocated bytes.
    usage = np.array([np.loadtxt(tmp_path / f"usage.{worker}") for worker in range(4)])
    assert usage[0, 0].all()
    assert (usage == np.eye(4)[:, :, None] * usage[0, 0]).all()

    nccl_weights = parse_weights(read_weights(tmp_path, "final"))
    assert "through Gloo" in train_on_gpus(config="nccl=0", sync_every=1).stderr
    assert parse_weights(read_weights(tmp_path, "final")) == pytest.approx(nccl_weights, abs=1e-3)


def test_a_worker_killed_inside_nccl_is_restarted(train_on_gpus, tmp_path):
    train_on_gpus()
    uninterrupted = read_weights(tmp_path, "final")
    log = train_on_gpus(config="nccl_dies_at=6").stderr
    assert re.search(
        r"worker 1 on GPU 1 was terminated by signal 9 .* Restarting from deep/backup/net_last.weights", log
    )
    assert "Gloo" not in log
    assert read_weights(tmp_path, "final") == uninterrupted


# Call 1 is the test all-reduce, and call 6 is the first after a checkpoint. ncclCommAbort always blocks here.
@pytest.mark.parametrize(
    ("fault", "cause", "restart_point"),
    [
        ("nccl_fails_init=1", "unhandled system error", "the start"),
        ("nccl_fails_at=1", "unhandled system error", "the start"),
        ("nccl_corrupts_at=1", "a test all-reduce gave 0.5 instead of", "the start"),
        ("nccl_stalls_at=1", "did not complete within 6s", "the start"),
        ("nccl_fails_at=6", "unhandled system error", "deep/backup/net_last.weights"),
        ("nccl_corrupts_at=6", "weights differ after averaging", "deep/backup/net_last.weights"),
        ("nccl_stalls_at=6", "did not complete within 6s", "deep/backup/net_last.weights"),
        ("nccl_blocks_at=6", "did not complete within 6s", "deep/backup/net_last.weights"),
    ],
)
def test_training_falls_back_to_gloo_when_nccl_fails(
    train_on_gpus, two_gpu_weights, tmp_path, fault, cause, restart_point
):
    log = train_on_gpus("-timeout", 6, "-restarts", 0, config=fault, gpus="0,1").stderr
    assert re.search(rf"NCCL failed in worker \d on GPU \d: .*{cause}.* Restarting from {restart_point} with Gloo", log)
    assert re.findall(r"through (\w+)", log)[-1] == "Gloo"
    assert read_weights(tmp_path, "final") == two_gpu_weights


@pytest.mark.skipif(not os.environ.get("NIGHTJAR_TEST_LONG"), reason="it waits for NCCL's default timeout")
@pytest.mark.parametrize("fault", ["nccl_stalls_at=1", "nccl_blocks_at=6"])
def test_a_hung_nccl_times_out_after_a_minute_by_default(train_on_gpus, fault):
    assert "did not complete within 60s" in train_on_gpus(config=fault, timeout=120).stderr


def test_the_users_nccl_interface_is_kept(darknet, gpu, train_args):
    options = gpu(config="devices=2")
    options["env"]["NCCL_SOCKET_IFNAME"] = "other"  # the simulated NCCL accepts only loopback
    assert "invalid usage" in darknet(*train_args("-gpus", "0,1", width=32, height=32, max_batches=1), **options).stderr


def test_processes_that_share_a_gpu_divide_its_memory(darknet, gpu, train_args, tmp_path):
    command = train_args("-gpus", 0, width=416, height=416, max_batches=1)
    options = gpu(config="memory_mb=6")
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]

    def read_free_memory(**variables):
        log = darknet(*command, status=1, program=options["program"], env=options["env"] | variables).stderr
        return float(re.search(r"and ([\d.]+) are free", log)[1])

    # The rendezvous listens on MASTER_PORT + 1.
    launcher = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": str(port - 1)}
    with ThreadPoolExecutor() as pool:
        free = list(pool.map(lambda rank: read_free_memory(RANK=rank, LOCAL_RANK=rank, **launcher), "01"))
    assert free[0] == free[1] <= 3


def test_a_gpu_uses_the_largest_micro_batch_unless_it_is_pinned_or_resumed(darknet, gpu, train_args, tmp_path):
    keys = {"width": 32, "height": 32, "subdivisions": 2, "max_batches": 1}
    assert "raised from 2 to 4, the largest that fits" in darknet(*train_args(**keys), **gpu()).stderr
    assert "micro-batch size 1," in darknet(*train_args("-subdivisions", 4, **keys), **gpu()).stderr
    state = tmp_path / "deep/backup/net_last.state"
    state.write_bytes(state.read_bytes().replace(b"state 2", b"state 1", 1))  # version 1 is a prefix of version 2
    resume = train_args("deep/backup/net_last.weights", **keys | {"max_batches": 2})
    assert "keeps its micro-batch size of 1" in darknet(*resume, **gpu()).stderr

    pinned = train_args("-subdivisions", 1, batch=64)
    log = darknet(*pinned, status=1, **gpu(config="memory_mb=24")).stderr
    assert re.search(r"needs a micro-batch size of 64, but only \d+ fits in memory; raise it to \d+", log)


@pytest.mark.parametrize("gpus", ["0", "0,1"])
@pytest.mark.parametrize(("save_interval", "expected_files"), [(1, ["net_last.weights"]), (2, []), (9, [])])
def test_a_delayed_loss_reports_the_divergent_iteration_and_is_never_saved(
    darknet, gpu, train_args, tmp_path, gpus, save_interval, expected_files
):
    keys = {"width": 32, "height": 32, "learning_rate": "1e30", "burn_in": 0, "data": f"savelast={save_interval}\n"}
    result = darknet(*train_args("-gpus", gpus, "-seed", 1, **keys), status=1, **gpu(config="devices=2"))
    assert "is not finite at iteration 2." in result.stderr
    assert [iteration for iteration, _ in re.findall(ITERATION_LINE, result.stdout)] == ["1"]
    assert [path.name for path in (tmp_path / "deep/backup").glob("*.weights")] == expected_files


def test_the_nightjar_recipe_in_fp16_follows_the_cpu(darknet, gpu, train_args):
    args = train_args("-recipe", "nightjar", "-seed", 1, width=32, height=32, max_batches=4)
    cpu_losses, gpu_losses = (
        np.array(re.findall(r": ([\d.]+), [\d.]+ avg loss", darknet(*args, **options).stdout), float)
        for options in ({}, gpu("half"))
    )
    assert len(cpu_losses) == 4
    np.testing.assert_allclose(gpu_losses, cpu_losses, rtol=0.05)


def test_an_invalid_gpu_index_fails_without_a_restart(darknet, gpu, train_args):
    result = darknet(*train_args("-gpus", "0,2"), status=1, **gpu(config="devices=2"))
    assert "there is no GPU 2" in result.stderr
    assert "Restarting" not in result.stderr
