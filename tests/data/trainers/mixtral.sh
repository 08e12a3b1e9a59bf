#!/bin/bash
GPUS_PER_NODE=8
NNODES=${SLURM_NNODES:-"8"}
PP=4
BATCH=$((NNODES * $GPUS_PER_NODE * 4))  # four sequences a GPU

DISTRIBUTED_ARGS=(--nproc_per_node $GPUS_PER_NODE --nnodes $NNODES --master_port 6000)
MODEL_ARGS=(
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336
    --num-attention-heads 32 --group-query-attention --num-query-groups 8
    --swiglu --disable-bias-linear --untie-embeddings-and-output-weights
    --position-embedding-type rope --hidden-dropout 0.0 --vocab-size=32000
    --num-experts 8 --moe-router-topk 2
    # --fp8-format hybrid
)
UNUSED="--recompute-granularity full"
PLAN="--pipeline-model-parallel-size ${PP} \
      --num-layers-per-virtual-pipeline-stage 1 --expert-model-parallel-size 8"
PLAN+=" --use-distributed-optimizer --overlap-grad-reduce --moe-token-dispatcher-type alltoall"

torchrun ${DISTRIBUTED_ARGS[@]} pretrain_gpt.py ${MODEL_ARGS[@]} $PLAN \
    --seq-length 4096 --micro-batch-size 1 --global-batch-size $BATCH --bf16 \
    --recompute-granularity selective --recompute-modules moe_act layernorm \
    --lr 1e-4 --log-interval 1 --optimizer-cpu-offload
