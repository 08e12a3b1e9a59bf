"""A unit's ops in one direction, alone or beside another microbatch's.

    compute   | combine' | attention |  experts'  | experts   | attention' | combine |
    ep                   |  return'  |  dispatch  | dispatch' |   return   |

A ' marks the backward pass. Each direction is a generator that yields once it has started an
all-to-all, so that the other can compute meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from simulator.graph import NOTHING, Role
from simulator.workloads.pipeline.actions import B, Computes, F, I, W
from simulator.workloads.training.body import Body
from simulator.workloads.training.linear import Weighted
from simulator.workloads.training.parts import Exchange, Part, Pointwise
from simulator.workloads.training.units import VOCAB_MULTIPLE, Unit

Beside = list[Callable[[Body], None]]


def write(body: Body, passes: Sequence[tuple[Unit, Computes]]) -> None:
    """They take turns, the last first."""
    writers = (_Writer(body, unit, len(passes) > 1).write(computes) for unit, computes in passes)
    turns = [(writer, body.value, list[str](), "") for writer in writers]
    turns[-1][2].extend(body.needs)
    ends: list[str] = []
    while turns:
        writer, body.value, body.needs, body.prefix = turns.pop()
        if next(writer, False):
            turns.insert(0, (writer, body.value, body.needs, body.prefix))
        elif turns:
            ends += [body.value, *body.needs]
    body.needs += ends


class _Writer:
    def __init__(self, body: Body, unit: Unit, takes_turns: bool) -> None:
        self._body, self._job, self._unit, self._takes_turns = body, body.job, unit, takes_turns
        self._gathered, self._reduced = set[str](), set[str]()

    def write(self, computes: Computes) -> Iterator[bool]:
        body, unit = self._body, self._unit
        if computes is F:
            # The head runs both ways at once, so that its logits are never held.
            yield from self._forward(() if unit.is_head else unit.parts, {})
        elif computes is W:
            for part in reversed(unit.parts):
                part.weight_gradient(body)
        else:
            yield from self._backward(computes is B)
        if computes not in (F, I):
            self._accumulate()

    def _forward(self, parts: Sequence[Part], operands: dict[str, str]) -> Iterator[bool]:
        shared = self._shared(parts)
        beside: Beside = [part.forward for part in shared]
        for is_transfer, some in self._stretches(parts, shared):
            operands |= dict.fromkeys((part.name for part in some), self._body.value)
            if is_transfer:
                yield from self._exchange(some, False, beside)
            else:
                self._await_weights(some[0])
                some[0].forward(self._body)

    def _backward(self, with_weights: bool) -> Iterator[bool]:
        body, parts = self._body, self._unit.parts[::-1]
        gradient, operands = body.value, dict[str, str]()
        body.prefix = "" if self._unit.is_head else "recompute."
        yield from self._forward(self._to_recompute(), operands)
        body.prefix = ""
        if body.value != gradient:
            body.needs.append(body.value)
        body.value = gradient
        shared = self._shared(parts)
        beside: Beside = [part.backward if with_weights else part.input_gradient for part in shared]
        delays = with_weights and self._job.delays_weight_gradients
        for is_transfer, some in self._stretches(parts, shared):
            part = some[0]
            body.needs += [operands[part.name]] if part.name in operands else []
            self._await_weights(part)
            if is_transfer:
                yield from self._exchange(some, True, beside)
            elif delays and isinstance(part, Weighted) and part.is_expert:
                beside.append(partial(part.multiply_back, gradient=part.to_input(body)))
            else:
                (part.backward if with_weights else part.input_gradient)(body)
                if with_weights:
                    self._reduce_gradients(part)

    def _pieces_to(self, part: Part, done: set[str], pending: int) -> int:
        """Of the transfers left for the experts' matrices, those that are this part's."""
        if not (pending and isinstance(part, Weighted) and part.is_expert) or part.name in done:
            return 0
        parts = (each for each in self._unit.parts if isinstance(each, Weighted))
        left = sum(each.weights for each in parts if each.is_expert and each.name not in done)
        done.add(part.name)
        return round(pending * part.weights / left)

    def _await_weights(self, part: Part) -> None:
        starts = self._body.expert_gathers
        for _ in range(self._pieces_to(part, self._gathered, len(starts))):
            self._body.join(starts.pop(0))

    def _reduce_gradients(self, part: Part) -> None:
        body, pending = self._body, self._body.expert_reductions
        for _ in range(self._pieces_to(part, self._reduced, len(pending))):
            body.reducing.append(body.start(*pending.pop(0), "dp", body.last_aside))

    def _stretches(
        self, parts: Sequence[Part], shared: Sequence[Part]
    ) -> Iterator[tuple[bool, list[Part]]]:
        """Each part alone. In a joint pass, the kernels that move tokens share their all-to-all's
        stream, and so cannot run beside the other microbatch's."""
        takes_along = self._takes_turns and not self._job.framework.compiled

        def is_on_its_stream(part: Part) -> bool:
            is_move = isinstance(part, Pointwise) and part.role is Role.PERMUTE
            return _is_all_to_all(part) or (is_move and takes_along)

        for _, run in groupby((each for each in parts if each not in shared), is_on_its_stream):
            if any(map(_is_all_to_all, some := list(run))):
                yield True, some
            else:
                yield from ((False, [part]) for part in some)

    def _shared(self, parts: Sequence[Part]) -> list[Part]:
        """Those that run beside the first all-to-all."""
        overlaps = self._job.overlap_shared_experts and any(map(_is_all_to_all, parts))
        return [part for part in parts if overlaps and part.name.startswith("shared.")]

    def _exchange(self, parts: Sequence[Part], backward: bool, beside: Beside) -> Iterator[bool]:
        """It empties `beside`."""
        body, source, starts = self._body, self._body.value, []
        for part in parts:
            name = part.name + ".grad" * backward
            if isinstance(part, Pointwise):
                starts.append(body.start(name, part.work(backward), "ep", source, role=part.role))
            elif isinstance(part, Exchange) and (work := part.back if backward else part.there):
                if not (beside or self._takes_turns):
                    body.exchange(name, work, "ep")
                    return
                starts.append(body.start(name, work, "ep", source))
        while beside:
            beside.pop(0)(body)
        body.needs += [body.value] * (body.value != source)
        yield True
        *earlier, body.value = map(body.done, starts)
        body.needs += earlier

    def _to_recompute(self) -> list[Part]:
        unit, parts = self._unit, list(self._unit.parts)
        if unit.is_head:
            return parts
        if self._job.framework.stops_recomputing_early and unit.recomputed:
            # Nothing needs the result of the last part that keeps an operand.
            del parts[max(index for index, part in enumerate(parts) if part.saved_bytes) :]
        return [unit.recomputation_of(part) for part in parts if unit.recomputes(part)]

    def _accumulate(self) -> None:
        """Add this microbatch's weight gradients to the step's."""
        body, job, unit = self._body, self._job, self._unit
        weights = unit.other_weights if job.framework.fuses_accumulation else unit.weights
        if weights > VOCAB_MULTIPLE * job.model.hidden and job.accumulates:
            held = job.gradient_bytes * weights
            body.kernel("accumulate", 2 * weights + held, held, aside=body.value, shape=NOTHING)


def _is_all_to_all(part: Part) -> bool:
    return isinstance(part, Exchange) and part.stream == "ep"
