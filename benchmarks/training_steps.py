"""Three tiny transformers training steps. The benchmark copies this file into a project of its own."""

import gc
import os

import pytest
import torch
import transformers

BACKEND = os.environ.get("BENCHMARK_BACKEND", "inductor")
if os.environ.get("BENCHMARK_NO_GC"):
    gc.disable()
SIZES = {"vocab_size": 128, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
MODELS = {
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES, intermediate_size=64, num_key_value_heads=2, use_cache=False)
    ),
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, intermediate_size=64)),
    "gpt2": lambda: transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**SIZES, n_positions=32, bos_token_id=0, eos_token_id=0, use_cache=False)
    ),
}


@pytest.fixture(autouse=True)
def same_reset(request):
    """What the plugin does before each test, for the runs without it."""
    if not request.config.pluginmanager.has_plugin("torchtrace"):
        torch._dynamo.reset()
        torch.manual_seed(0)


@pytest.mark.parametrize("name", MODELS)
def test_training_step(name):
    model = MODELS[name]()
    tokens = torch.randint(128, (2, 16))
    loss = torch.compile(model, backend=BACKEND)(input_ids=tokens, labels=tokens).loss
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.grad is not None)
