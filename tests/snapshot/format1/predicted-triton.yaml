format: 1
environment: torch2.13-predicted-h100
predicted:
  predicted_for: h100
  kernels:
  - name: scale
    signature: 'x_ptr: *fp32 aligned, out_ptr: *fp32 aligned, factor: fp32, n: i32 aligned, BLOCK = 1024'
    warps: 4
    stages: 3
    ops: addi 1, cmpi 1, get_program_id 1, load 1, mulf 1, muli 1, store 1
    loads: b128 2
    stores: b128 2
    registers: 18
complete: true
