version: 1
description: Hugging Face's models in eager PyTorch, as its Trainer, Accelerate and TRL run them
aliases: [huggingface, hf, transformers, hf-trainer, accelerate, trl]
stack: hugging-face
attention: cudnn
context_parallel: all-gather
compile: false
unfused: [rms-norm, rotary, swiglu, loss]
loss_by_log_softmax: true
separate_matrices: true
autocast: true
frees_gradients: true
keeps_ends_gathered: true
copies_buckets: true
keeps_working_copy: false
stops_recomputing_early: true
tuned: {compile: true}
until:
  2025: {attention: flash2}
  2022: {attention: unfused, compile: null}
