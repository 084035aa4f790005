"""A node of shaped.py, which trains until it is killed, and logs each step as an event.

Usage: shaped_node.py FOLDER. Each system is a generator, which takes a step whenever it is
advanced, and yields how many of that step's micro-batches this node computed.
"""

import contextlib
import functools
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import elastic_train
import torch._dynamo  # noqa: F401 - the first optimizer would, and its 100 MB are not the model's
import torch.distributed as dist
from fleet import POLL_S, memory_mb
from harness import OURS
from links import address_of, sent_bytes
from peers.learner import log_event
from shaped import BF16_HOOK, DDP, NODES, TORCHFT, Training
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from transformer import Samples, build, loss_of

FOLDER, HOST = Path(sys.argv[1]), int(os.environ["BENCH_HOST"])
LIGHTHOUSE_PORT = 29510

log = functools.partial(log_event, os.environ["BENCH_EVENTS"])


def set_niceness(niceness: int) -> None:
    """Of all threads, and of this worker's own session, where the kernel schedules by session."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError, PermissionError):  # only root may lower it
            os.setpriority(os.PRIO_PROCESS, int(thread), niceness)
    with contextlib.suppress(FileNotFoundError, BlockingIOError):
        Path("/proc/self/autogroup").write_text(str(niceness))


def hold_joiner(niceness: int) -> None:
    """So that its start-up is over before the measuring begins."""
    set_niceness(niceness)
    log("held")
    while not (FOLDER / f"release-{HOST}").exists():
        time.sleep(POLL_S)


def our_steps(training: Training) -> Iterator[int]:
    model, optimizer = build(training)
    job = elastic_train.Job(
        model,
        optimizer,
        dataset=Samples(training),
        global_batch=training.micro_batch * training.micro_batches,
        micro_batch=training.micro_batch,
        epochs=1000,
        drop_last=True,
        save_every_seconds=0,
    )
    if is_joining := HOST >= NODES:
        hold_joiner(training.joiner_niceness)
    for step in job:
        computed = 0
        for batch in step:
            if is_joining:  # from now on, the others wait for its share
                set_niceness(0)
                is_joining = False
            loss = loss_of(model, batch)
            loss.backward()
            step.record(loss=loss)
            computed += not step.is_repeat
        if step.commit():
            optimizer.step()
            if (FOLDER / "finish").exists():
                job.finish()
            yield computed
    log("finished")
    signal.pause()


def accumulating_steps(training: Training, model, optimizer) -> Iterator[int]:
    samples, count = Samples(training), training.micro_batches // NODES
    sampler = DistributedSampler(samples, NODES, HOST)
    batches = iter(DataLoader(samples, training.micro_batch, sampler=sampler))
    while True:
        optimizer.zero_grad()
        for index in range(count):
            with model.no_sync() if index < count - 1 else contextlib.nullcontext():
                (loss_of(model, next(batches)) / count).backward()
        optimizer.step()
        yield count


def connect_gloo() -> None:
    if not dist.is_initialized():
        dist.init_process_group("gloo", (FOLDER / "store").as_uri(), rank=HOST, world_size=NODES)


def ddp_steps(training: Training, hook=None) -> Iterator[int]:
    connect_gloo()
    model, optimizer = build(training)
    model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    if hook:
        # By its own name, DDP takes the bf16 hook only with NCCL, though Gloo sums that type too.
        model.register_comm_hook(None, lambda state, bucket: hook(state, bucket))
    yield from accumulating_steps(training, model, optimizer)


def torchft_steps(training: Training) -> Iterator[int]:
    """With its own DDP and optimizer wrappers, and its default of an asynchronous quorum."""
    import torchft
    from torchft.coordination import LighthouseServer

    connect_gloo()
    lighthouse = f"{address_of(0)}:{LIGHTHOUSE_PORT}"
    _server = HOST == 0 and LighthouseServer(lighthouse, min_replicas=NODES, quorum_tick_ms=5)
    dist.barrier()
    store = dist.TCPStore(address_of(HOST), 0, is_master=True, wait_for_workers=False)
    model, optimizer = build(training)
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(),
        load_state_dict=None,  # no replica falls behind
        state_dict=None,
        min_replica_size=NODES,
        rank=0,
        world_size=1,
        store_addr=address_of(HOST),
        store_port=store.port,
        lighthouse_addr=f"http://{lighthouse}",
        replica_id=f"node-{HOST}",
        hostname=address_of(HOST),
        init_sync=False,
    )
    model = torchft.DistributedDataParallel(manager, model, gradient_as_bucket_view=True)
    steps = accumulating_steps(training, model, torchft.Optimizer(manager, optimizer))
    for number, computed in enumerate(steps, 1):
        if manager.current_step() != number:
            raise RuntimeError(f"torchft did not commit step {number}")
        yield computed


SYSTEMS = {
    OURS: our_steps,
    DDP: ddp_steps,
    BF16_HOOK: functools.partial(ddp_steps, hook=bf16_compress_hook),
    TORCHFT: torchft_steps,
}


def train_alone(steps: Iterator[int]) -> None:
    for computed in steps:
        log("step", micro_batches=computed, resident_mb=memory_mb(os.getpid()), sent=sent_bytes())


def take_turns(systems: dict[str, Iterator[int]]) -> None:
    """Logs a step for each round, with what each system's step took from barrier to barrier."""
    names = list(systems)
    next(systems[OURS])  # a Job refuses to be made once there is a process group
    connect_gloo()
    for index in itertools.count():
        first, seconds, sent = index % len(names), {}, {}
        for name in names[first:] + names[:first]:
            dist.barrier()
            began, sent_before = time.perf_counter(), sent_bytes()
            next(systems[name])
            dist.barrier()
            seconds[name], sent[name] = time.perf_counter() - began, sent_bytes() - sent_before
        log("step", seconds=seconds, sent=sent)


def main() -> None:
    training = Training(**json.loads((FOLDER / "training.json").read_text()))
    log("imported", pid=os.getpid(), resident_mb=memory_mb(os.getpid()))
    systems = {name: SYSTEMS[name](training) for name in training.systems}
    if len(systems) > 1:
        take_turns(systems)
    else:
        train_alone(*systems.values())


if __name__ == "__main__":
    main()
