import torch
import torch.nn.functional as F
from torch import nn


class Perceptron(nn.Module):
    def __init__(self, activation=F.relu):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 2)])
        self.activation = activation

    def forward(self, batch):
        hidden = self.activation(self.layers[0](batch))
        return self.layers[1](hidden)


def test_training_step():
    model = Perceptron()
    # expect: change input self.layers[0].weight
    model.layers[0].weight.requires_grad_(True)  # twin: model.layers[0].weight.requires_grad_(False)
    compiled = torch.compile(model, backend="aot_eager")
    for _ in range(2):
        F.cross_entropy(compiled(torch.randn(3, 4)), torch.tensor([0, 1, 0])).backward()


def test_convolution_with_buffers_and_dropout():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(0.25))
    # expect: change graph-loses loses add_
    model[1].train()  # twin: model[1].eval()
    torch.compile(model, backend="aot_eager")(torch.randn(2, 1, 5, 5)).sum().backward()


def test_autocast():
    model = Perceptron()

    def forward(batch):
        # expect: change graph-arguments arguments to _enter_autocast
        with torch.autocast("cpu", torch.bfloat16):  # twin: with torch.autocast("cpu", torch.float16):
            return model(batch)

    torch.compile(forward, backend="aot_eager")(torch.randn(3, 4))


def test_attention():
    def attend(query, key, value):
        # expect: change graph-arguments arguments to scaled_dot_product_attention
        causal = True  # twin: causal = False
        return F.scaled_dot_product_attention(query, key, value, is_causal=causal)

    heads = [torch.randn(1, 2, 4, 8, requires_grad=True) for _ in range(3)]
    torch.compile(attend, backend="aot_eager")(*heads).sum().backward()


def test_compiled_adam():
    model = nn.Linear(3, 2)
    # expect: change guard ['decoupled_weight_decay']: True, was False
    optimizer = torch.optim.Adam(model.parameters())  # twin: optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 3)).sum().backward()

    def update():
        optimizer.step()

    compiled = torch.compile(update, backend="eager")
    compiled()
    compiled()


def test_compiled_foreach_sgd():
    model = nn.Linear(3, 2)
    # expect: change graph-ops loses _foreach_add_
    # expect on torch 2.9: regression bytes-moved moves 1.29x the bytes
    foreach = True  # twin: foreach = False
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=foreach)
    model(torch.randn(2, 3)).sum().backward()
    torch.compile(optimizer.step, backend="aot_eager")()


def test_module_hooks():
    def before(module, arguments):
        return (arguments[0] + 1,)

    def after(module, arguments, output):
        # expect: regression bytes-moved Perceptron.forward moves
        return output * 2  # twin: return output.clone() * 2

    model = Perceptron()
    model.layers[0].register_forward_pre_hook(before)
    model.layers[1].register_forward_hook(after)
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=False):
        torch.compile(model, backend="eager")(torch.randn(3, 4))


def test_tensor_hook():
    def clip(gradient):
        return gradient.clamp(-1, 1)

    def forward(weights):
        weights.register_hook(clip)
        # expect: change graph-ops gains mean; loses sum
        return weights.square().sum()  # twin: return weights.square().mean()

    torch.compile(forward, backend="aot_eager")(torch.randn(3, requires_grad=True)).backward()


def test_custom_autograd_function():
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(context, values):
            context.save_for_backward(values)
            return values.round()

        @staticmethod
        def backward(context, gradient):
            (values,) = context.saved_tensors
            # expect: change graph-arguments arguments to lt
            return gradient * (values.abs() < 1)  # twin: return gradient * (values.abs() < 2)

    def quantise(weights):
        return StraightThrough.apply(weights).sum()

    torch.compile(quantise, backend="aot_eager")(torch.randn(3, requires_grad=True)).backward()


def test_compiled_autograd():
    # expect: change graph-ops gains TanhBackward0; loses ReluBackward0
    model = Perceptron()  # twin: model = Perceptron(torch.tanh)
    loss = model(torch.randn(3, 4)).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()


def test_suppressed_backend_error():
    def picky(graph, example_inputs):
        # expect: improvement error no longer falls back to eager
        raise RuntimeError(f"cannot lower {object()}")  # twin: return graph.forward

    def activate(values):
        return values.sin()

    with torch._dynamo.config.patch(suppress_errors=True):
        torch.compile(activate, backend=picky)(torch.randn(3))
