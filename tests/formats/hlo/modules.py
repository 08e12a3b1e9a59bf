"""Small modules for the tests of the HLO reader."""

from simulator.formats.hlo.reader import parse_hlo

ADD = """
%sum (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %c = f32[] add(%a, %b)
}
"""

# As XLA prints a compiled module.
COMPILED = """\
HloModule step, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }, num_partitions=8

%sum (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %c = f32[] add(%a, %b)
}

%fused (p: f32[64,32], q: f32[32]) -> f32[64] {
  %p = f32[64,32]{1,0} parameter(0)
  %q = f32[32]{0} parameter(1)
  %wide = f32[64,32]{1,0} broadcast(%q), dimensions={1}
  %product = f32[64,32]{1,0} multiply(%p, %wide), metadata={op_name="jit(f)/mul"}
  %zero = f32[] constant(0)
  ROOT %row = f32[64]{0} reduce(%product, %zero), dimensions={1}, to_apply=%sum
}

%scatters (s: f32[64,32]) -> f32[8,32] {
  %s = f32[64,32]{1,0} parameter(0)
  ROOT %rs = f32[8,32]{1,0} reduce-scatter(%s), channel_id=2, replica_groups=[1,8]<=[8], use_global_device_ids=true, dimensions={0}, to_apply=%sum
}

%body (state: (s32[], f32[64,32])) -> (s32[], f32[64,32]) {
  %state = (s32[], f32[64,32]{1,0}) parameter(0)
  %i = s32[] get-tuple-element(%state), index=0
  %one = s32[] constant(1)
  %next = s32[] add(%i, %one)
  %x = f32[64,32]{1,0} get-tuple-element(%state), index=1
  %ar = f32[64,32]{1,0} all-reduce-start(%x), channel_id=1, replica_groups={{0,1,2,3},{4,5,6,7}}, use_global_device_ids=true, to_apply=%sum, backend_config={"collective_backend_config":{"is_sync":true}}
  %summed = f32[64,32]{1,0} all-reduce-done(%ar)
  ROOT %out = (s32[], f32[64,32]{1,0}) tuple(%next, %summed)
}

%test (now: (s32[], f32[64,32])) -> pred[] {
  %now = (s32[], f32[64,32]{1,0}) parameter(0)
  %j = s32[] get-tuple-element(%now), index=0
  %five = s32[] constant(5)
  ROOT %less = pred[] compare(%j, %five), direction=LT
}

ENTRY %main (w: f32[64,32], v: f32[32]) -> (f32[64,32], f32[64], f32[8,32]) {
  %w = f32[64,32]{1,0} parameter(0)
  %v = f32[32]{0} parameter(1)
  %start = ((f32[64,32]{1,0}), f32[8,32]{1,0}) async-start(%w), calls=%scatters
  %rows = f32[64]{0} fusion(%w, %v), kind=kInput, calls=%fused, metadata={op_name="jit(f)/sum"}
  %gemm = (f32[64,64]{1,0}, s8[1024]{0}) custom-call(%w, %w), custom_call_target="__cublas$gemm", control-predecessors={%rows}, backend_config={"gemm_backend_config":{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["1"]}}}
  %done = f32[8,32]{1,0} async-done(%start)
  %first = s32[] constant(0)
  %init = (s32[], f32[64,32]{1,0}) tuple(%first, %w)
  %loop = (s32[], f32[64,32]{1,0}) while(%init), condition=%test, body=%body
  %last = f32[64,32]{1,0} get-tuple-element(%loop), index=1
  ROOT %all = (f32[64,32]{1,0}, f32[64]{0}, f32[8,32]{1,0}) tuple(%last, %rows, %done)
}
"""  # noqa: E501


def module(entry, header="is_scheduled=true, num_partitions=8", before=""):
    return f"HloModule m{', ' * bool(header)}{header}\n{before}\nENTRY main {{\n{entry}\n}}\n"


def by_name(graph):
    return {op.name: op for op in graph.ops()}


def ops_of(entry, **options):
    return by_name(parse_hlo(module(entry, **options)))
