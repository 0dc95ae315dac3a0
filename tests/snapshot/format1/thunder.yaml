format: 1
environment: torch2.9-cpu
summary:
  functions:
    activation:
      compiles: 1
compiles:
- function: activation
  role: first compile
  arguments: x
  inputs:
    x: f32[4] stride [1] requires_grad
  guards:
    boilerplate: the functions called, torch's global state
  graph: |
    %sigmoid = x.sigmoid()  # f32[4]
    %mul = %sigmoid * x  # f32[4]
    return (%mul,)
complete: true
