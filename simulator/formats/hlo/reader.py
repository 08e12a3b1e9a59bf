"""HLO text to a Graph."""

import ast
import re

from simulator.base.collector import collector_paused
from simulator.base.errors import InputError
from simulator.base.files import PathLike, decode_text, read_bytes
from simulator.formats.hlo import stages
from simulator.formats.hlo.calls import running_blocks
from simulator.formats.hlo.collectives import Collectives, mesh_of
from simulator.formats.hlo.estimate import estimated_blocks
from simulator.formats.hlo.kernels import Kernels, has_part, parse_aliases
from simulator.formats.hlo.lowering import Lowering
from simulator.formats.hlo.module import Module
from simulator.formats.hlo.notes import notes_on
from simulator.formats.hlo.origins import origins_of
from simulator.formats.hlo.scanning import integers
from simulator.formats.xla_release import releases_that_print
from simulator.graph import (
    NOTHING,
    Alias,
    Computation,
    Graph,
    Kind,
    Program,
    Shape,
    ShapePath,
    Stage,
)

_FINGERPRINT = re.compile(r'fingerprint_before_lhs="(\w*)"')
_DONOR = re.compile(r"\(\s*(\d{1,9})\s*,\s*\{([\d,\s]*)\}\s*\)")
# What a notebook or a REPL echoes of as_text().
_STRING_LITERAL = re.compile(r"""\s*+(?:Out ?\[\d++\]:\s*+)?(?=['"]HloModule\s)""")


def parse_file(path: PathLike, devices: int | None = None) -> Graph:
    data = read_bytes(path)
    stages.refuse_binary(data, str(path))
    return parse_hlo(decode_text(data, path), str(path), devices)


def parse_hlo(text: str, source: str = "<text>", devices: int | None = None) -> Graph:
    """`devices` is the cluster's size, which counts only if the module does not state its own."""
    with collector_paused():
        return _graph(load_module(text, source), devices)


def load_module(text: str, source: str) -> Module:
    text = text.removeprefix("\ufeff")
    if literal := _STRING_LITERAL.match(text):
        text = _unquoted(text[literal.end() :], source)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    stages.refuse_other_formats(text, source)
    return Module(text, source)


def _unquoted(literal: str, source: str) -> str:
    try:
        text = ast.literal_eval(literal.strip())
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        text = None
    if not isinstance(text, str):
        problem = "this is a Python string that is cut short or wrapped. Save what print() shows."
        raise InputError(problem, source, 1)
    return text


def _graph(module: Module, devices: int | None) -> Graph:
    compiled = stages.is_compiled(module)
    if not compiled:
        stages.refuse_unpartitioned(module)
    mesh = mesh_of(module, devices)
    blocks = running_blocks(module, module.block) if compiled else estimated_blocks(module)
    kernels = Kernels(module, Collectives(mesh))
    lowering = Lowering(kernels, blocks, stages.is_scheduled(module))
    computations = {block.name: lowering.computation(block) for block in blocks}
    stage = stages.compiled_stage(module, computations.values()) if compiled else Stage.UNOPTIMISED
    fingerprint = _FINGERPRINT.search(module.attributes.get("frontend_attributes", ""))
    return Graph(
        module.name,
        computations,
        (Program(module.entry, range(mesh.devices)),),
        stage,
        _donated(module, computations[module.entry]),
        tuple(notes_on(module, stage, kernels, computations.values())),
        module.source,
        fingerprint[1] if fingerprint else "",
        xla_releases=releases_that_print(module.text),
        origins=origins_of(module, blocks, computations),
    )


def _donated(module: Module, entry: Computation) -> tuple[Alias, ...]:
    parameters = {op.number: op.shape for op in entry.ops if op.kind is Kind.PARAMETER}
    try:
        aliases = parse_aliases(module.attributes.get("input_output_alias", ""))
    except InputError as error:
        raise module.error(error.problem) from None
    for alias in aliases:
        if not (
            has_part(entry.ops[entry.root].shape, alias.output)
            and alias.operand in parameters
            and has_part(parameters[alias.operand], alias.within)
        ):
            raise module.error("input_output_alias names a result or parameter that ENTRY lacks.")
    return aliases + _donors(module, entry.ops[entry.root].shape, parameters, aliases)


def _donors(
    module: Module, result: Shape, parameters: dict[int, Shape], taken: tuple[Alias, ...]
) -> tuple[Alias, ...]:
    """Before optimisation, a donated parameter may wait for XLA to find it a result of its size."""
    outputs = {alias.output for alias in taken}
    free: dict[int, list[ShapePath]] = {}
    for path, array in reversed(list(result.arrays())):
        if path not in outputs:
            free.setdefault(array.size_bytes, []).append(path)
    listed = module.attributes.get("buffer_donor", "")
    if rest := _DONOR.sub("", listed).strip("{}, \n"):
        raise module.error(f'cannot read "{rest[:80]}" as a buffer_donor, such as (0, {{}}).')
    found = []
    for number, within in _DONOR.findall(listed):
        path = tuple(integers(within))
        shape = dict(parameters.get(int(number), NOTHING).arrays()).get(path)
        if shape and int(number) in parameters and (paths := free.get(shape.size_bytes)):
            found.append(Alias(paths.pop(), int(number), path))
    return tuple(found)
