format: 1
environment: torch2.13-cpu
summary:
  functions:
    activation:
      compiles: 1
compiles:
- function: activation
  role: first compile
  arguments: x
  inputs:
    x: f32[4] stride [1]
  guards:
    boilerplate: the functions called, torch's global state
  graph: |
    %sigmoid = x.sigmoid()  # f32[4]
    %mul = %sigmoid.mul(x)  # f32[4]
    return (%mul,)
complete: true
