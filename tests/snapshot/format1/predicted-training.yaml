format: 1
environment: torch2.13-predicted-h100
predicted:
  predicted_for: h100
  functions:
    step:
      forward:
        generated:
          triton_per_fused_gt_relu_sum_threshold_backward: calls 1, writes 3
          triton_per_fused_mul_sum: calls 1, writes 1
        outside_calls:
          mm: 1
        triton:
        - name: triton_per_fused_gt_relu_sum_threshold_backward
          signature: 'in_out_ptr0: *fp32 aligned, out_ptr0: *i1 aligned, out_ptr2: *i1 aligned, r0_numel: i32 aligned, xnumel = 1, XBLOCK = 1'
          warps: 2
          stages: 1
          ops: addf 1, bitcast 2, cmpf 3, cmpi 1, extui 2, load 1, reduce 1, select 2, store 3
          loads: b32 1
          stores: b32 1, b8 2
          registers: 14
        - name: triton_per_fused_mul_sum
          signature: 'in_ptr0: *fp32 aligned, out_ptr0: *fp32 aligned, r0_numel: i32 aligned, xnumel = 1, XBLOCK = 1'
          warps: 2
          stages: 1
          ops: addf 1, cmpi 1, load 1, mulf 1, reduce 1, select 1, store 1
          loads: b32 1
          stores: b32 1
          registers: 10
      backward:
        generated:
          triton_poi_fused_expand_mul: calls 1, writes 1
          triton_poi_fused_threshold_backward: calls 1, writes 1
        outside_calls:
          mm: 1
        triton:
        - name: triton_poi_fused_expand_mul
          signature: 'in_ptr0: *fp32 aligned, out_ptr0: *fp32 aligned, xnumel: i32 aligned, XBLOCK = 16'
          warps: 1
          stages: 1
          ops: addi 1, cmpi 1, get_program_id 1, load 1, mulf 1, muli 1, store 1
          loads: b32 1
          stores: b32 1
          registers: 10
        - name: triton_poi_fused_threshold_backward
          signature: 'in_ptr0: *i1 aligned, in_ptr1: *fp32 aligned, out_ptr0: *fp32 aligned, xnumel: i32 aligned, XBLOCK = 16'
          warps: 1
          stages: 1
          ops: addi 1, bitcast 1, cmpi 2, get_program_id 1, load 2, muli 1, select 1, store 1
          loads: b32 1, b8 1
          stores: b32 1
          registers: 13
complete: true
