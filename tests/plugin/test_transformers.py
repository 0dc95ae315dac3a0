"""Real models, forward and backward, under Inductor."""

import pytest

from tests.plugin.reading import failures

pytest.importorskip("transformers")

MODELS = """
import pytest, torch, transformers as hf
from torch import nn

class Activation(nn.Module):
    def forward(self, x):
        return x.relu()

def llama():
    sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=32, **sizes))
    model.model.layers[1].mlp.act_fn = Activation()
    return model

def bert():
    sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    model = hf.BertForMaskedLM(hf.BertConfig(vocab_size=32, **sizes))
    model.cls.predictions.transform.transform_act_fn = Activation()
    return model

def gpt2():
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    model.transformer.h[0].mlp.act = Activation()
    return model

@pytest.mark.parametrize("make", [llama, bert, gpt2])
def test_train(make):
    tokens = torch.randint(32, (2, 4))
    torch.compile(make())(tokens, labels=tokens).loss.backward()
"""


def test_models_record_pass_and_fail_at_a_planted_branch(project):
    project.write("test_models.py", MODELS)
    project.run("--torchtrace-update", "--torchtrace-no-build").assert_outcomes(passed=3)
    for name, text in project.snapshots().items():
        assert len(text.encode()) <= 50_000, name
        assert "cpp_fused" in text.partition("  kernels:")[2].partition("backward:")[2], name
    project.run("--torchtrace", "--torchtrace-no-build").assert_outcomes(passed=3)

    project.edit("test_models.py", "return x.relu()", "return x.relu() if x.abs().max() > 0 else x")
    # The planted break cuts each model into many graphs, and where it is does not depend on the backend.
    project.edit("test_models.py", "compile(make())", "compile(make(), backend='eager')")
    messages = failures(project.run("--torchtrace"))
    assert len(messages) == 3
    for message in messages.values():
        first = message.splitlines()[2]
        assert "new graph break in Activation.forward: data-dependent branching (gb0170)" in first, message
        assert first.endswith("test_models.py:6")
        assert len(message.splitlines()) <= 60
