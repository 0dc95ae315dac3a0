format: 1
environment: torch2.13-cpu
summary:
  functions:
    centred_softmax:
      compiles: 1
compiles:
- function: centred_softmax
  role: first compile
  arguments: x
  inputs:
    x: f32[512, 512] stride [512, 1]
  guards:
    boilerplate: the functions called, torch's global state
  aten:
    forward:
      add f32: 1
      amax f32: 1
      div f32: 1
      erf f32: 1
      exp f32: 1
      mean f32: 1
      mul f32: 3
      sub f32: 2
      sum f32: 1
  kernels:
    forward:
      generated:
        cpp_fused__softmax_gelu_mean_sub: calls 1, writes 4
  graph: |
    %mean = x.mean(1, keepdim = True)  # f32[512, 1]
    %sub = x - %mean  # f32[512, 512]
    %gelu = torch._C._nn.gelu(%sub)  # f32[512, 512]
    %softmax = torch.softmax(%gelu, 1)  # f32[512, 512]
    return (%softmax,)
complete: true
