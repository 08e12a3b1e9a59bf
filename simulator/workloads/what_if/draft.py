"""A computation that can be edited: its ops point to each other, and not to positions."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from simulator.graph import Collective, Computation, Kind, Op


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    operands: list["Node"] = field(default_factory=list)
    after: list["Node"] = field(default_factory=list)
    # A start's done, if it lies in this computation.
    done: "Node | None" = None

    @property
    def predecessors(self) -> list["Node"]:
        return self.operands + self.after


class Draft:
    def __init__(self, computation: Computation) -> None:
        self._name = computation.name
        self._names = {op.name for op in computation.ops}
        self.nodes = [Node(op) for op in computation.ops]
        for node in self.nodes:
            node.operands = [self.nodes[position] for position in node.op.operands]
            node.after = [self.nodes[position] for position in node.op.after]
        for start, done in computation.done_of.items():
            self.nodes[start].done = self.nodes[done]
        self._root = self.nodes[computation.root]

    def collectives(self) -> Iterator[tuple[Node, Collective]]:
        for node in self.nodes:
            if node.op.kind is Kind.START and isinstance(node.op.work, Collective):
                yield node, node.op.work

    def editable(self) -> list[tuple[Node, Collective]]:
        """The collectives over groups whose time follows from their size."""
        return [
            (node, work)
            for node, work in self.collectives()
            if node.done and node.op.given_us is None and not work.kind.is_pairwise
            if not work.grouped_with
        ]

    def new(self, like: Op, suffix: str, operands: list[Node], after: list[Node]) -> Node:
        """A further op. It joins the computation once another depends on it."""
        name = f"{like.name}.{suffix}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return Node(like._replace(name=name), operands, after)

    def sort(self) -> None:
        """Keep the order, but pull ahead of each op whatever it now depends on."""
        placed: dict[Node, None] = {}
        for node in self.nodes:
            stack = [(node, iter(node.predecessors))]
            while stack:
                needed = next((each for each in stack[-1][1] if each not in placed), None)
                if needed is None:
                    placed[stack.pop()[0]] = None
                else:
                    stack.append((needed, iter(needed.predecessors)))
        self.nodes = list(placed)

    def finish(self) -> Computation:
        self.sort()
        positions = {node: position for position, node in enumerate(self.nodes)}
        ops = tuple(
            node.op._replace(
                operands=tuple(positions[each] for each in node.operands),
                after=tuple(positions[each] for each in dict.fromkeys(node.after)),
            )
            for node in self.nodes
        )
        return Computation(self._name, ops, positions[self._root])
