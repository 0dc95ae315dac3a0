format: 1
environment: torch2.13-cpu
summary:
  functions:
    attend:
      compiles: 1
compiles:
- function: attend
  role: first compile
  arguments: x, processor
  inputs:
    x: f32[4] stride [1]
  guards:
    values:
      processor.scale: == 0.5
    types:
      processor: Processor
    boilerplate: the functions called, torch's global state
  graph: |
    %softmax = x.softmax(0)  # f32[4]
    %mul = %softmax * 0.5  # f32[4]
    return (%mul,)
complete: true
