format: 1
environment: torch2.13-cpu
summary:
  functions:
    step:
      compiles: 2
  graph_breaks:
  - function: step
    reason: Data-dependent branching
    id: gb0170
    at:
    - 'if y.sum() > 0:'
compiles:
- function: step
  role: first compile
  arguments: x, w
  inputs:
    w: f32[4, 4] stride [4, 1] requires_grad
    x: f32[4, 4] stride [4, 1]
  guards:
    boilerplate: the functions called, torch's global state
  aten:
    forward:
      gt b8: 1
      le b8: 1
      mm f32: 1
      permute f32: 1
      relu f32: 1
      sum f32: 1
    backward:
      full f32: 1
      mm f32: 1
      where f32: 1
    saved_for_backward:
      bytes: 16
      input_bytes: 64
      tensors:
        b8[4, 4]: 1
  kernels:
    forward:
      generated:
        cpp_fused_gt_relu_sum_threshold_backward: calls 1, writes 4
      outside_calls:
        mm: 1
    backward:
      generated:
        cpp_fused_threshold_backward: calls 1, writes 1
      outside_calls:
        mm: 1
  graph: |
    %matmul = x @ w  # f32[4, 4]
    %relu = %matmul.relu()  # f32[4, 4]
    %sum = %relu.sum()  # f32[]
    %gt = %sum > 0  # b8[]
    return (%relu, %gt)
- function: step
  role: after a graph break
  arguments: y
  inputs:
    y: f32[4, 4] stride [4, 1] requires_grad
  guards:
    boilerplate: the functions called, torch's global state
  aten:
    forward:
      mul f32: 1
      sum f32: 1
    backward:
      expand f32: 1
      mul f32: 1
    saved_for_backward: {}
  kernels:
    forward:
      generated:
        cpp_fused_mul_sum: calls 1, writes 1
    backward:
      generated:
        cpp_fused_expand_mul: calls 1, writes 1
  graph: |
    %mul = y * 2  # f32[4, 4]
    %sum = %mul.sum()  # f32[]
    return (%sum,)
complete: true
