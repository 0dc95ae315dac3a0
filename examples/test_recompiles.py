"""Every recompile has a cause, and an identity guard shows before it has caused one."""

import pytest
import torch


def normalise(tokens):
    return tokens / tokens.sum(-1, keepdim=True)


class Processor:
    scale = 0.5


def attend(x, processor):
    return x.softmax(0) * processor.scale


class Block(torch.nn.Module):
    torchdynamo_force_dynamic = False  # Keeps Dynamo from inlining the module.
    scale = 2

    def forward(self, x):
        return x.relu() * self.scale


def test_a_slice_has_other_strides(torchtrace):
    fast = torch.compile(normalise, backend="eager")
    fast(torch.ones(4, 5))
    fast(torch.ones(4, 6)[:, :5])

    (recompile,) = torchtrace.recompiles
    cause = recompile.cause
    assert (cause.kind, cause.source, cause.old, cause.new) == ("stride", "tokens", "5", "6")


@pytest.mark.torchtrace(max_compiles=1, max_id_match_guards=0)
def test_equal_processors_share_one_graph():
    fast = torch.compile(attend, backend="eager")
    for processor in [Processor(), Processor()]:
        fast(torch.ones(4), processor)


def test_a_module_that_is_not_inlined_is_guarded_by_identity(torchtrace):
    torch.compile(Block(), backend="eager")(torch.ones(4))

    (guard,) = [guard for guard in torchtrace.guards if guard.is_identity]
    assert (guard.source, guard.inline_candidate) == ("self", True)
