format: 1
environment: torch2.13-cpu
summary:
  functions:
    Block.forward:
      compiles: 1
compiles:
- function: Block.forward
  role: first compile
  arguments: self, x
  inputs:
    x: f32[4] stride [1]
  guards:
    values:
      self.scale: == 2
    identity:
      self: Block
    boilerplate: the functions called, torch's global state
  graph: |
    %relu = x.relu()  # f32[4]
    %mul = %relu * 2  # f32[4]
    return (%mul,)
complete: true
