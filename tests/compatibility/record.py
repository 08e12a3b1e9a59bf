"""Record a release's public surface, and have it write one file of each kind that users keep.

    PYTHONPATH=CHECKOUT python tests/compatibility/record.py NAME

CHECKOUT holds the release, and the record goes to data/NAME/. This file uses only the public
surface, so it runs on any release. Records refer to data/inputs/: add files there, and change none.
"""

import gzip
import inspect
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import yaml

import simulator as sim
from simulator import testing
from tests.cli.helpers import lhsim

DATA = Path(__file__).resolve().parent / "data"
INPUTS = DATA / "inputs"

# lhsim makes these, and users only read them, so their constructors are internal.
ONLY_RETURNED = ("Result", "Timeline")
MODES = ("prefill", "decode", "serve", "encode")

# Each runs with --json, in a copy of the inputs.
COMMANDS = (
    *(f"run {name}.yaml" for name in ("megatron", "measured", *MODES)),
    "run module.yaml",
    "compare layer.yaml --estimators xla,ring",
    "explain what_if.yaml",
    "explain what_if.yaml --versus scheduler=sync",
    "sweep sweep.yaml --workers 1",
    "plan measured.yaml --workers 1",
    "plan serve.yaml --workers 1",
    "cost all-reduce 64MiB --group-size 16",
    "calibrate collectives.csv matmuls.csv",
    "validate training.csv",
    "validate collectives.csv --suite collectives",
    "validate manifest.json --suite xla",
    "validate mlperf.csv --suite mlperf",
    "validate bettertransformer.csv --suite bettertransformer",
    "validate op_times.csv --graph while.hlo.gz",
    "inspect while.hlo.gz",
    "list",
    "export-pgle while.hlo.gz --out out.pbtxt",
    "export-chakra layer.yaml --out out",
)

# The stored graphs, each from the scenario of its name.
GRAPHS = ("module", "megatron", "pax", "decode")
WRITERS = (
    "calibrate collectives.csv matmuls.csv --out calibrated.yaml",
    "run layer.yaml --set scheduler=sync --schedule order.json",
    "run while.hlo.gz --set scheduler=sync --hlo reordered.hlo.gz",
    "sweep sweep.yaml --workers 1 --out sweep.json --out sweep.csv",
    "export-pgle while.hlo.gz --out profile.pbtxt",
    "export-pgle while.hlo.gz --out profile.pb",
    "export-chakra while.hlo.gz --set cluster.gpu=b200 --out chakra/step",
)
# Commands whose figures cannot move, since they rest on XLA's costs or on a stored file's times.
PINNED = (
    *(f"run {name}.graph.json.gz --set truth=xla" for name in GRAPHS),
    "run module.yaml",
    "run what_if.yaml",
    "run layer.yaml --set truth=xla",
    "run reordered.hlo.gz --set truth=xla --set scheduler=as-given",
    "run while.hlo.gz --set truth=profile.pbtxt",
    "run while.hlo.gz --set truth=profile.pb",
    "run chakra",
    "explain layer.yaml order.json --set truth=xla",
)

# What the manual says that each value has.
ATTRIBUTES = {
    "run": "timeline to_dict write_trace write_schedule write_hlo _repr_html_",
    "compare": "rows to_dict _repr_html_",
    "explain": "findings to_dict _repr_html_",
    "explain two": "findings change_us to_dict _repr_html_",
    "sweep": "rows best write to_frame to_dict _repr_html_",
    "plan": "best to_dict _repr_html_",
    "validate": "to_dict _repr_html_",
    "graph": "computations devices to_networkx",
    "computation": "ops",
    "op": "kind work name opcode target does_work predecessors",
    "collective": "kind groups group_size buffer_bytes",
    "builder": "parameter matmul kernel collective loop call body build",
    "cluster": "gpu nodes gpus_per_node nics_per_node slowest_link",
    "link": "name latency_us transfer_us",
    "problem": "graph prices settings",
    "prices": "costs",
    "cost": "time_us why guessed",
    "schedule": "orders op_names",
    "timeline": "step_time_us compute_us comm_us exposed_comm_us ranks busiest",
    "rank": "spans",
    "span": "op stream start_us end_us duration_us cost awaits",
}


def run(command):
    return lhsim(*shlex.split(command), "--json").json


def read_json(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def parameters(value):
    """Each one's name, kind and whether it has a default, or None for what is not called."""
    if not callable(value):
        return None
    found = inspect.signature(value).parameters.values()
    return [[each.name, each.kind.name, each.default is not each.empty] for each in found]


def public_names():
    found = {name: getattr(sim, name) for name in sim.__all__}
    found |= {f"testing.{name}": getattr(testing, name) for name in testing.__all__}
    # pydantic gives the class another signature once it has been used.
    found["Cluster"] = sim.Cluster.__init__
    # An enum's signature is Python's own.
    names = {
        name: None if name in (*ONLY_RETURNED, "Kind") else parameters(value)
        for name, value in found.items()
    }
    return names | {f"Kind.{kind.name}={kind.value}": None for kind in sim.Kind}


def documented_values():
    """One of each value in ATTRIBUTES."""
    result, graph = sim.run("layer.yaml"), sim.load_graph("layer.yaml")
    timeline, cluster = result.timeline, sim.Cluster(gpu="h100-sxm", nodes=2)
    problem = sim.Problem(graph, cluster, timeline.prices)
    span = next(span for span in timeline.busiest.spans() if span.awaits).awaits
    small = {"workload": {"model": {"layers": 1, "hidden": 64, "heads": 1}, "global_batch": 8}}
    return {
        "run": result,
        "compare": sim.compare("layer.yaml", ["xla"]),
        "explain": sim.explain(result),
        "explain two": sim.explain("layer.yaml", versus={"scheduler": "sync"}),
        "sweep": sim.sweep("sweep.yaml", workers=1),
        "plan": sim.plan(small | {"plan": {"top": 1, "cp": 1, "fsdp": 1}}, workers=1),
        "validate": sim.validate("training.csv"),
        "graph": graph,
        "computation": graph.computations["layer"],
        "op": span.op,
        "collective": span.op.work,
        "builder": sim.GraphBuilder(),
        "cluster": cluster,
        "link": cluster.slowest_link(span.op.work.groups),
        "problem": problem,
        "prices": problem.prices,
        "cost": span.cost,
        "schedule": sim.schedule(graph, cluster),
        "timeline": timeline,
        "rank": timeline.busiest,
        "span": span,
    }


def attributes(values):
    """A Result also has each JSON key as an attribute."""
    listed = ATTRIBUTES | {"run": " ".join([ATTRIBUTES["run"], *values["run"].to_dict()])}
    return {
        f"{owner}.{name}": parameters(getattr(values[owner], name))
        for owner, names in listed.items()
        for name in names.split()
    }


def command_line():
    """From each command's help: the arguments, and if each flag takes a value or is needed."""
    found = {}
    listed = re.findall(r"^  (\S+)", lhsim("--help").out.partition("Commands:")[2], re.M)
    for command in ["", *listed]:
        text = lhsim(*command.split(), "--help").out.partition("Commands:")[0]
        words = text.splitlines()[0].partition("[OPTIONS]")[2].split()
        flags = {}
        for entry in re.split(r"\n  (?=-)", text.partition("Options:")[2])[1:]:
            names = re.split(r"\s\s", entry)[0].replace(",", "").split()
            kind = {"value": not names[-1].startswith("-"), "required": "[required]" in entry}
            flags |= {name: kind for name in names if name.startswith("-")}
        arguments = [{"optional": word[0] == "[", "many": "..." in word} for word in words]
        found[command] = {"arguments": arguments, "flags": flags}
    return found


def scenario_keys():
    """Each dotted key of the schema, and `key=word` for each word that it offers."""
    schema = json.loads(lhsim("schema").out)

    def walk(node, path, inside):
        if not isinstance(node, dict):
            return
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in inside:
            yield from walk(schema["definitions"][name], path, {*inside, name})
        yield from (f"{path}={word}" for word in node.get("enum", ()))
        for key, child in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk(child, f"{path}.{key}", inside)
        mode = node.get("if", {}).get("properties", {}).get("mode", {}).get("const")
        yield from walk(node.get("then"), f"{path}({mode})", inside)
        yield from walk(node.get("items"), f"{path}[]", inside)
        yield from walk(node.get("additionalProperties"), f"{path}.*", inside)
        for child in (*node.get("allOf", ()), *node.get("anyOf", ()), node.get("else")):
            yield from walk(child, path, inside)
        # An open set of names has examples in place of an enum. Those of a quantity have a space.
        yield from (f"{path}={word}" for word in node.get("examples", ()) if " " not in str(word))

    return sorted({key[1:] for key in walk(schema, "", set())})


def json_keys(value):
    """Each key's path, and `path: type` where it is not null. A list's items share one path."""
    types = {
        dict: "object",
        list: "list",
        str: "text",
        bool: "bool",
        int: "number",
        float: "number",
    }

    def walk(node, path):
        if isinstance(node, list):
            for item in node:
                yield from walk(item, f"{path}[]")
        for key, child in node.items() if isinstance(node, dict) else ():
            yield f"{path}.{key}"
            if child is not None:
                yield f"{path}.{key}: {types[type(child)]}"
            yield from walk(child, f"{path}.{key}")

    return sorted({key[1:] for key in walk(value, "")})


def bundled_names():
    sections = run("list")
    del sections["version"]
    return sorted(f"{name}: {row['name']}" for name, rows in sections.items() for row in rows)


def figures(command):
    answer = run(command)
    answer = answer.get("after", answer)
    return {key: answer[key] for key in ("step_time_us", "compute_us", "comm_us")}


def host_bound_step_us(name):
    """A stored graph's step on GPUs so fast that only the host's stored times are left."""
    truth = {"name": "hardware", "compute_efficiency": 1000, "network_efficiency": 1000}
    return sim.run(f"{name}.graph.json.gz", {"truth": truth}).step_time_us


def store_files():
    """Into the working folder, which holds the inputs."""
    for name in GRAPHS:
        graph = sim.run(f"{name}.yaml").timeline.schedule.graph
        sim.write_graph(graph, f"{name}.graph.json.gz")
    Path("chakra").mkdir()
    for command in WRITERS:
        run(command)
    configs = sorted(Path(sim.__file__).parents[1].glob("configs/*.yaml"))
    write_json(Path("scenarios.json.gz"), {p.stem: yaml.safe_load(p.read_text()) for p in configs})


def write_json(path, value):
    path.write_bytes(gzip.compress(json.dumps(value, indent=1).encode(), mtime=0))


def main(name):
    print(f"Recording {Path(sim.__file__).parent} as {name}")
    os.environ["LHSIM_NO_CACHE"] = "1"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
        store_files()
        shutil.copytree(folder, DATA / name, ignore=lambda *_: [p.name for p in INPUTS.iterdir()])
        surface = {
            "names": public_names(),
            "attributes": attributes(documented_values()),
            "command line": command_line(),
            "scenario keys": scenario_keys(),
            "bundled names": bundled_names(),
            "figures": {command: figures(command) for command in PINNED},
            "host-bound steps": {n: host_bound_step_us(n) for n in ("megatron", "decode")},
            "json keys": {command: json_keys(run(command)) for command in COMMANDS},
        }
    write_json(DATA / name / "surface.json.gz", surface)


if __name__ == "__main__":
    main(*sys.argv[1:])
