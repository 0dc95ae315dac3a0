format: 1
environment: torch2.13-cpu
summary:
  functions:
    Model.forward:
      compiles: 1
compiles:
- function: Model.forward
  role: first compile
  arguments: self, x
  inputs:
    self.layers[*].linear.bias: f32[8] stride [1] requires_grad
    self.layers[*].linear.weight: f32[8, 8] stride [8, 1] requires_grad
    x: f32[2, 8] stride [8, 1]
  guards:
    values:
      self.layers[*].scale: == 0.5
    types:
      self: Model
    state:
    - grad mode off
    boilerplate: the structure of 6 submodules, the functions called, torch's global state
  subgraphs:
  - op: nested_compile_region
    name: Layer.forward
    traced: 1
    reused: 3
    sources:
    - self.layers[*].linear.bias
    - self.layers[*].linear.weight
    - self.layers[*].scale
  aten:
    forward:
      add f32: 1
      addmm f32: 1
      invoke_subgraph f32: 4
      mul f32: 1
      relu f32: 1
      t f32: 1
  graph: |
    %invoke_subgraph = torch.ops.higher_order.invoke_subgraph(%subgraph, x, self.layers[*].linear.weight, self.layers[*].linear.bias)
    %getitem = %invoke_subgraph[0]  # f32[2, 8]
    %invoke_subgraph = torch.ops.higher_order.invoke_subgraph(%subgraph, %getitem, self.layers[*].linear.weight, self.layers[*].linear.bias)
    %getitem = %invoke_subgraph[0]  # f32[2, 8]
    %invoke_subgraph = torch.ops.higher_order.invoke_subgraph(%subgraph, %getitem, self.layers[*].linear.weight, self.layers[*].linear.bias)
    %getitem = %invoke_subgraph[0]  # f32[2, 8]
    %invoke_subgraph = torch.ops.higher_order.invoke_subgraph(%subgraph, %getitem, self.layers[*].linear.weight, self.layers[*].linear.bias)
    %getitem = %invoke_subgraph[0]  # f32[2, 8]
    return (%getitem,)
    subgraph %subgraph(%arg0, %arg1, %arg2):
        %linear = torch._C._nn.linear(%arg0, %arg1, %arg2)  # f32[2, 8]
        %relu = %linear.relu()  # f32[2, 8]
        %mul = %relu * 0.5  # f32[2, 8]
        %add = %arg0 + %mul  # f32[2, 8]
        return (%add,)
complete: true
