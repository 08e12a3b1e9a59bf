version: 1
source: the flags of openxla/xla (Apache-2.0); models/xla/ lists those that each release has
# Flags of older releases that launch scripts still carry.
retired: [
  gpu_enable_async_*, gpu_enable_xla_runtime_executable, gpu_simplify_all_fp_conversions,
  gpu_enable_triton_softmax_fusion, gpu_lhs_enable_gpu_async_tracker, gpu_graph_level,
  gpu_enable_nccl_per_stream_comms, gpu_enable_nccl_clique_optimization,
]
# Flags that lhsim does not apply, as patterns after "xla_". The first group that matches decides.
groups:
  - status: no effect
    why: it changes what is logged, checked or cached, or another backend
    flags: [
      dump_*, cpu_*, tpu_*, test_*, llvm_*, hlo_*, debug_*, detect_*, detailed_logging, fuel,
      flags_reset, enable_dumping, enable_scoped_logging_timers, embed_ir_in_executable,
      force_host_platform_device_count, unsupported_crash_*, syntax_sugar_async_ops,
      enable_command_buffers_during_profiling, gpu_dump_*, gpu_experimental_dump_*, gpu_*timeout*,
      gpu_*cache*, gpu_generate_*, gpu_*compilation_parallelism, gpu_print_compilation_stats,
      gpu_cuda_data_dir, gpu_collect_cost_model_stats, gpu_crash_on_verification_failures,
      gpu_pgle_accuracy_checker, gpu_shard_autotuning, gpu_require_*, gpu_*verif*,
      gpu_enable_libnv*, gpu_nccl_terminate_on_error, gpu_unsafe_fallback_to_driver_*,
      gpu_redzone_*, gpu_target_config_filename, gpu_execution_progress_tracking,
      gpu_executable_embed_debug_info, gpu_enable_nccl_comm_splitting, gpu_nccl_init_*,
      gpu_nccl_blocking_communicators, autotune_cache_*, load_autotune_cache_from,
      fail_on_autotune_cache_miss, gpu_detect_*, gpu_log_minmax, gpu_experimental_*thunk*,
      gpu_trace_annotation_level, gpu_rocm_*, gpu_enable_cupti_*, gpu_shape_checks, gpu_use_*_lld,
      gpu_use_embeded_device_lib, gpu_fail_ptx_*, gpu_hlo_custom_call_allowlist,
      gpu_topology_filename, step_marker_location, deduplicate_backend_configs_min_size,
    ]
  - status: no effect
    why: it tunes the runtime, which may matter on a GPU, but lhsim does not model it
    flags: [
      gpu_enable_highest_priority_async_stream, gpu_nccl_*, gpu_enable_nccl_user_buffers,
      gpu_experimental_enable_nccl_symmetric_buffers, gpu_experimental_enable_nvshmem,
      gpu_collectives_implementation, gpu_use_memcpy_local_p2p, gpu_enable_pdl, gpu_*_mode,
      gpu_unsupported_use_*_one_shot_kernel, gpu_experimental_ragged_all_to_all_*,
      gpu_temp_buffer_use_separate_color, gpu_executable_num_*_streams, cmd_buffer_*,
      gpu_collective_inflation_factor, '*nccl*symmetric*', gpu_enable_nccl_user_buffers_*, gpu_*gxl*,
      gpu_enable_pdl_launch, gpu_enable_persistent_symmetric_memory, gpu_memory_fraction_policy,
      gpu_temp_buffer_use_collective_color, gpu_experimental_vmm_disabled, gpu_allow_ragged_*,
      gpu_enable_allocator_spatial_partitioning,
    ]
  - status: unknown
    why: lhsim lacks this estimator
    flags: [gpu_enable_analytical_latency_estimator]
  - status: unknown
    why: lhsim lacks this rule of the scheduler
    flags: [gpu_experimental_enable_selective_memcpy_overlap]
  - status: unknown
    why: lhsim reads such a table through `lhsim calibrate`, not through this flag
    flags: [gpu_experimental_*_perf_table_path]
  - status: needs recompile
    why: it changes the collectives or loops of the graph
    flags: [
      gpu_*combin*, gpu_enable_pipelined_*, gpu_enable_while_loop_*, gpu_*windowed_einsum*,
      gpu_collective_permute_*, gpu_all_reduce_blueconnect_*, gpu_unsupported_enable_*_decomposer,
      gpu_experimental_pipeline_parallelism_opt_level, gpu_experimental_collective_cse_*,
      gpu_enable_reassociation_for_converted_ar, gpu_async_dot, gpu_experimental_stream_annotation,
      gpu_experimental_enable_collective_multi_streaming, gpu_auto_spmd_*, partitioning_algorithm,
      gpu_*host*offloading, disable_automatic_host_compute_offload, enable_enzyme_comms_opt,
      gpu_unsupported_override_fast_interconnect_slice_size, gpu_pipeline_*, gpu_async_copy_*,
      gpu_collective_domain_assignment, gpu_experimental_emit_collective_reduce, while_loop_*,
      gpu_experimental_scheduler_memory_fencing_*, gpu_experimental_use_collective_kernels,
      gpu_all_reduce_splitter_*, gpu_experimental_enable_dynamic_slice_*, sdy_*, spmd_*,
      allow_h2h_copy_*,
    ]
  - status: needs recompile
    why: it changes the kernels or passes that make the graph
    flags: [
      disable_*hlo_passes, enable_hlo_passes_only, backend_*, allow_excess_precision,
      enable_fast_math, gpu_*triton*, gpu_*cublas*, gpu_*cudnn*, gpu_*autotun*, gpu_*fusion*,
      gpu_*command_buffer*, gpu_graph_*, gpu_*determinis*, gpu_*gemm*, gpu_*dot*, gpu_*conv*,
      gpu_*tiling*, gpu_*cub_*, gpu_ftz, gpu_enable_fast_min_max, gpu_mock_custom_calls,
      gpu_copy_insertion_*, gpu_disable_gpuasm_optimizations, gpu_*unroll*, gpu_ptx_*,
      gpu_experimental_force_split_k, gpu_enable_dus_*, gpu_experimental_disable_binary_libraries,
      autotune*, config_assigner_backends, candidate_configs_file, force_config, gpu_*raft*,
      gpu_algorithm_denylist_path, gpu_blas_max_algorithms, gpu_experimental_enable_tensor_ir,
      reduce_window_*, recognize_reduction_*, run_hlo_passes_starting_from,
    ]
