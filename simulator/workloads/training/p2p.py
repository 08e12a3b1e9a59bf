"""A rank's point-to-point transfers: activations to the next stage, gradients to the one before.

A send never blocks its rank. A receive is posted when its data is needed, which exposes the
transfer, or under overlap as soon as the one before it has arrived.
"""

from collections import Counter
from collections.abc import Sequence

from simulator.graph import NOTHING, Collective, Kind
from simulator.workloads.pipeline.transfers import Channel, Task
from simulator.workloads.training.body import Body
from simulator.workloads.training.passes import Passes


def post_first_receives(body: Body, tasks: Sequence[Task]) -> None:
    for channel in dict.fromkeys(task.recv for task in tasks) if body.job.overlap_pp else ():
        if channel:
            _start(body, "recv", channel)


def receive(body: Body, task: Task) -> None:
    for left in reversed(range(task.recv_count)):
        assert task.recv
        if not body.job.overlap_pp:
            body.value = body.done(_start(body, "recv", task.recv))
            continue
        _done(body, "recv", task.recv)
        if left or not task.recv_ends:
            _start(body, "recv", task.recv)


def send(body: Body, task: Task) -> None:
    if task.send:
        _start(body, "send", task.send)


def finish_sends(body: Body, tasks: Sequence[Task], passes: Passes) -> None:
    for channel, count in Counter(task.send for task in tasks if task.send).items():
        inner = passes.body(f"{body.builder.name}.sent")
        _done(inner, "send", channel)
        body.run("sent", inner.close(), count)


def _work(body: Body, kind: str, channel: Channel) -> Collective:
    job, (source, target, backward) = body.job, channel
    # Most schedules go one way round the ring of ranks.
    hops = (source - target if backward else target - source) % job.plan.pp
    name = ("gradients" if backward else "activations") + f"-{hops}" * (hops != 1)
    size_bytes = job.hidden_bytes / (job.plan.tp if job.splits_stage_output else 1)
    return job.collective(kind, size_bytes, job.plan.stage_pairs(source, target), channel=name)


def _start(body: Body, kind: str, channel: Channel) -> str:
    work = _work(body, kind, channel)
    name = f"{kind}-{work.channel}"
    is_light = not (body.job.shares_links and body.job.overlap_ep)
    return body.start(name, work, name, body.value, background=is_light, shape=NOTHING)


def _done(body: Body, kind: str, channel: Channel) -> None:
    """The end of the oldest such transfer, which another computation started."""
    work = _work(body, kind, channel)
    name, opcode = f"{kind}-{work.channel}", f"{kind}-done"
    body.value = body.builder.add(
        body.name(f"{name}.done"), Kind.DONE, body.value, work=work, opcode=opcode, label=name
    )
