# How MLPerf Inference runs its language models, as keys of `mode: serve`.
# Lengths and limits: mlcommons/inference_policies and mlcommons/inference. Settings: NVIDIA's
# configs in mlcommons/inference_results_v4.1 and v5.0. The rules were written with the results
# in view, and no fit holds them out. Those marked "inferred" or "as" were not seen in a config, so
# they count as fitted to the results, and so do the `assumed` lengths.
version: 1

# The first pattern that an accelerator's name matches gives its file in models/gpus.
gpus:
  GB300: gb300
  GB200: gb200
  B300: b300
  B200: b200
  GH200.*14\dGB: gh200-144
  GH200: gh200
  H200.NVL: h200-nvl
  H200: h200
  H100.NVL: h100-nvl
  H100.PCIe: h100-pcie
  H100: h100-sxm
  L40S: l40s
  A100.SXM.*80: a100-sxm-80
  A100.SXM.*40: a100-sxm-40

# The power cap of a system with MaxQ in its name.
maxq_watts: {h100-sxm: 450, h200: 500}

assumed:
  - >-
    No mean prompt length is published for two benchmarks. GPT-J's is taken as 920 tokens, a
    CNN/DailyMail article with its instruction, and Mixtral's as 370, the mean of OpenOrca's 219,
    five-shot GSM8K's 700 and MBXP's 190.
  - >-
    Lengths are taken as log-normal with a deviation of half the mean, which puts about 3% of GPT-J's
    prompts over their cap, as reported.

# Output lengths are the median of the submissions. Limits hold in the Server scenario.
benchmarks:
  llama2-70b:
    workload: {model: llama-2-70b, seq_len: 219, output_len: 291, max_prompt_len: 1024, max_output_len: 1024}
    limits: {ttft_limit: 2000 ms, tpot_limit: 200 ms}
  llama2-70b-interactive:
    like: llama2-70b
    limits: {ttft_limit: 450 ms, tpot_limit: 40 ms}
  mixtral-8x7b:
    workload: {model: mixtral-8x7b, seq_len: 370, output_len: 146, max_prompt_len: 2048, max_output_len: 1024}
    limits: {ttft_limit: 2000 ms, tpot_limit: 200 ms}
  llama3.1-405b:
    workload: {model: llama-3.1-405b, seq_len: 9400, output_len: 650, max_prompt_len: 20000, max_output_len: 20000}
    limits: {ttft_limit: 6000 ms, tpot_limit: 175 ms}
  gptj:
    workload: {model: gpt-j-6b, seq_len: 920, output_len: 69, max_prompt_len: 1919, max_output_len: 128, beams: 4}
    limits: {latency_limit: 20 s}

# Every rule that matches applies, in order. A rule for a benchmark also holds for one `like` it.
# "As" marks a setting that was not seen, and is taken from the nearest that was.
rules:
  # A submission's precision field says fp16 wherever FP8 was turned on by another switch.
  - set: {precision: fp8, length_spread: 0.5}
  - set: {kv_policy: evict}  # max_util
  - {gpu: [b200, gb200, b300, gb300], set: {precision: fp4}}
  # Inferred from the results, and not seen in a config: in 4.1 the GPU waits for the host.
  - {round: "4.1", set: {overlap_host: false}}

  - {benchmark: llama2-70b, set: {micro_batch: 2048, max_step_tokens: 1536}}  # 4.1's tokens as 5.0's
  - {benchmark: llama2-70b, gpu: [h100-sxm, h100-nvl, h100-pcie, l40s], set: {parallel: {tp: 2}}}
  - {benchmark: llama2-70b, gpu: [h200, h200-nvl, gh200, gh200-144, b200, gb200], set: {parallel: {tp: 1}}}
  - {benchmark: llama2-70b, round: "4.1", gpu: [h200, gh200, gh200-144], set: {micro_batch: 806}}
  - {benchmark: llama2-70b, round: "4.1", gpu: [h100-sxm], set: {micro_batch: 896}}
  - {benchmark: llama2-70b, round: "4.1", gpu: [h200], scenario: Server, set: {micro_batch: 896}}
  - {benchmark: llama2-70b, round: "4.1", gpu: [h100-sxm], scenario: Server, set: {micro_batch: 1024}}
  - {benchmark: llama2-70b, round: "4.1", gpu: [h100-nvl], set: {micro_batch: 1300}}
  - {benchmark: llama2-70b, round: "4.1", gpu: [h100-nvl], scenario: Server, set: {micro_batch: 640}}
  - {benchmark: llama2-70b, round: "5.0", set: {kv_memory_share: 0.95}}  # seen on H100 and B200
  - benchmark: llama2-70b
    round: "5.0"
    gpu: [h100-sxm, h100-pcie]  # PCIe as SXM
    set: {parallel: {pp: 2}, micro_batch: 1024, max_step_tokens: 1024}
  - {benchmark: llama2-70b, gpu: [b200, gb200, b300, gb300], set: {max_step_tokens: 3584}}
  - {benchmark: llama2-70b, gpu: [l40s], set: {micro_batch: 128}}

  - {benchmark: llama2-70b-interactive, scenario: Server, set: {micro_batch: 512, max_step_tokens: 256}}
  - {benchmark: llama2-70b-interactive, scenario: Server, gpu: [h100-sxm], set: {parallel: {tp: 2}}}  # as NVL
  - benchmark: llama2-70b-interactive
    scenario: Server
    gpu: [b200, gb200, b300, gb300]
    set: {micro_batch: 768, max_step_tokens: 768}

  # In 5.0 its weights average 7.25 bits on Blackwell, nearest to FP8, and 8.75 on Hopper, which is
  # FP8 with 3 of 32 layers at 16 bits.
  - {benchmark: mixtral-8x7b, round: "5.0", set: {unquantized_layers: 3}}
  - {benchmark: mixtral-8x7b, set: {precision: fp8, micro_batch: 896, max_step_tokens: 8192, cuda_graphs: false}}
  - {benchmark: mixtral-8x7b, round: "4.1", gpu: [gh200, gh200-144], set: {micro_batch: 806}}
  - {benchmark: mixtral-8x7b, round: "5.0", gpu: [h200, h200-nvl], set: {micro_batch: 3072}}
  - {benchmark: mixtral-8x7b, round: "5.0", gpu: [gh200, gh200-144], set: {micro_batch: 4096, max_step_tokens: 9216}}
  - {benchmark: mixtral-8x7b, gpu: [b200, gb200, b300, gb300], set: {unquantized_layers: 0, micro_batch: 6144, max_step_tokens: 10240}}

  - {benchmark: llama3.1-405b, set: {parallel: {tp: 8}, micro_batch: 256, max_step_tokens: 1536, cuda_graphs: false}}
  - {benchmark: llama3.1-405b, gpu: [h200], scenario: Offline, set: {parallel: {tp: 4, pp: 2}, micro_batch: 512}}
  - {benchmark: llama3.1-405b, scenario: Server, set: {micro_batch: 64, max_step_tokens: 2560}}
  - {benchmark: llama3.1-405b, gpu: [b200, gb200, b300, gb300], set: {parallel: {tp: 2, pp: 2}, micro_batch: 128}}
  - {benchmark: llama3.1-405b, gpu: [b200, gb200, b300, gb300], scenario: Server, set: {max_step_tokens: 1024}}

  # 5.0 as 4.1. No cap on tokens was seen: this one never holds a batch back.
  - {benchmark: gptj, set: {micro_batch: 192, max_step_tokens: 8192}}
  - {benchmark: gptj, gpu: [h200, h200-nvl, gh200-144], set: {micro_batch: 396}}
  - {benchmark: gptj, gpu: [gh200], set: {micro_batch: 480}}
  - {benchmark: gptj, gpu: [l40s], set: {micro_batch: 100}}
