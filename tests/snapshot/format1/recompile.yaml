format: 1
environment: torch2.13-cpu
summary:
  functions:
    normalise:
      compiles: 2
      recompiles:
      - kind: stride
        source: tokens
        detail: stride at index 0 was 5, then 6
compiles:
- function: normalise
  role: first compile
  arguments: tokens
  inputs:
    tokens: f32[4, 5] stride [5, 1]
  guards:
    boilerplate: the functions called, torch's global state
  graph: |
    %sum = tokens.sum(-1, keepdim = True)  # f32[4, 1]
    %truediv = tokens / %sum  # f32[4, 5]
    return (%truediv,)
- function: normalise
  role: recompile
  arguments: tokens
  inputs:
    tokens: f32[4, 5] stride [?, 1]
  guards:
    shapes:
    - tokens.stride(0) != 5
    boilerplate: the functions called, torch's global state
  graph: |
    %sum = tokens.sum(-1, keepdim = True)  # f32[4, 1]
    %truediv = tokens / %sum  # f32[4, 5]
    return (%truediv,)
complete: true
