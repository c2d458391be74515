#!/usr/bin/env python3
"""Benchmarks inference and training on a GPU against PyTorch with cuDNN, and prints the tables of docs/performance.md.

Usage, from the project's root: NIGHTJAR_TEST_DATA=../shared bench/compare_gpu.py [NAME[:SIDE[:BATCH]]...]
A name is that of a cfg in darknet-cfg/ or models/. Needs: pip install numpy torch
"""

import importlib
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import BATCH_SIZE, DARKNET, DATA, copy_cfg, print_table, run_command

sys.path.append(str(DATA / "tools"))
torch = importlib.import_module("torch")
torchnet = importlib.import_module("torchnet")


Step = Callable[[], object]


def measure_median_ms(step: Step) -> float:
    warmup_count, min_measured_count, min_measured_seconds = 5, 10, 0.4
    times: list[float] = []
    while len(times) < warmup_count + min_measured_count or sum(times[warmup_count:]) < min_measured_seconds:
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warmup_count:])


def measure_direct_and_graph_ms(step: Step) -> list[float]:
    """The time of `step` called directly, and replayed as a CUDA graph, which removes Python's overhead."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        direct_ms = measure_median_ms(step)
    with torch.cuda.graph(graph, stream=stream):
        step()
    return [direct_ms, measure_median_ms(graph.replay)]


def create_inference_step(cfg: Path, batch: int, compiled: bool) -> Step:
    """From images on the device to the heads' raw inputs, with batch norm folded."""
    net = torchnet.Net(cfg)
    for layers in net.convs.values():
        if len(layers) == 2:  # a convolution and its batch norm
            layers[0] = torch.nn.utils.fuse_conv_bn_eval(layers[0], layers[1])
            del layers[1]
    net = net.to("cuda", torch.float16, memory_format=torch.channels_last).requires_grad_(False)
    images = torch.rand(batch, *net.shape).to("cuda", torch.float16, memory_format=torch.channels_last)
    forward = torch.compile(net, dynamic=False, disable=not compiled)
    return lambda: forward(images)


def create_training_step(cfg: Path, batch: int, compiled: bool) -> Step:
    """With the images on the device, a trivial loss and no loss scaling."""
    net = torchnet.Net(cfg).train().to("cuda", memory_format=torch.channels_last)
    sgd = torch.optim.SGD(net.parameters(), lr=1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    images = torch.rand(batch, *net.shape, device="cuda").contiguous(memory_format=torch.channels_last)
    forward = torch.compile(net, dynamic=False, disable=not compiled)

    def run_step() -> None:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            loss = sum(head.float().square().mean() for head in forward(images))
        sgd.zero_grad()
        torch.autograd.backward(loss)
        sgd.step()

    return run_step


def fill_compile_cache(create_step: Callable[[Path, int, bool], Step], cfg: Path, batch: int) -> None:
    torch.backends.cudnn.benchmark = True
    create_step(cfg, batch, True)()


def measure_pytorch_ms(create_step: Callable[[Path, int, bool], Step], cfg: Path, batch: int) -> list[float]:
    """Eager, eager as a CUDA graph, and torch.compile as a CUDA graph."""
    torch.compiler.reset()
    eager_ms = measure_direct_and_graph_ms(create_step(cfg, batch, False))
    return [*eager_ms, measure_direct_and_graph_ms(create_step(cfg, batch, True))[1]]


def print_comparison(name: str, cfg: Path, batch: int) -> None:
    report = run_command(DARKNET, "bench", cfg, "-device", "cuda", "-precision", "half", "-batch", batch, "-seconds", 1)
    inference_ms, training_ms = report.find_numbers(r"^\w+: ([\d.]+) ms")
    for task, nightjar_ms, create_step, batch_size in (
        ("inference", inference_ms, create_inference_step, 1),
        ("training", training_ms, create_training_step, batch),
    ):
        cells = [f"{ms:.3f} ({ms / nightjar_ms:.2f}x)" for ms in measure_pytorch_ms(create_step, cfg, batch_size)]
        print(f"| {name} | {task}, batch {batch_size} | {nightjar_ms:.3f} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as directory:
        cases = []
        for argument in sys.argv[1:] or ["yolov4-tiny", "yolov4"]:
            name, *sizes = argument.split(":")
            side, batch = [*map(int, sizes), *[416, BATCH_SIZE][len(sizes) :]]
            case_directory = Path(tempfile.mkdtemp(dir=directory))
            cases.append((f"{name}, {side}", copy_cfg(name, case_directory, width=side, height=side), batch))
        # Compilation takes minutes, so it runs concurrently and before any timing.
        tasks = [(create_training_step, cfg, batch) for _, cfg, batch in cases]
        tasks += [(create_inference_step, cfg, 1) for _, cfg, _ in cases]
        with ProcessPoolExecutor(len(tasks), multiprocessing.get_context("spawn")) as pool:
            for future in [pool.submit(fill_compile_cache, *task) for task in tasks]:
                future.result()
        print_table(
            f"Milliseconds on {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}",
            ["Model", "Task", "Nightjar", "PyTorch eager", "CUDA graph", "torch.compile and CUDA graph"],
            [],
        )
        for case in cases:
            print_comparison(*case)


if __name__ == "__main__":
    main()
