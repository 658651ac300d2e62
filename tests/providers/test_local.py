"""Hugging Face models in this process. The network is tiny and random, so nothing is fetched."""

import shutil

import pytest
import torch
import transformers
from langchain_huggingface import ChatHuggingFace, HuggingFaceEmbeddings, HuggingFacePipeline
from llama_index.llms.huggingface import HuggingFaceLLM
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models, pre_tokenizers

from langchain_tiered_cache import explain
from providers.calls import ask, attach, ways_in
from providers.catalogue import LOCAL
from support.processes import in_new_process


def save(folder, seed=0):
    words = ["?", "q", *(f"w{number}" for number in range(62))]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="?")
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=64, num_hidden_layers=1, eos_token_id=None, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "model")


def build(name, folder, tokens=2, **loading):
    if name == "HuggingFaceEmbeddings":
        return HuggingFaceEmbeddings(model_name=folder, model_kwargs={"model_kwargs": loading})
    if name == "HuggingFaceLLM":
        names = {"model_name": folder, "tokenizer_name": folder}
        return HuggingFaceLLM(
            **names, max_new_tokens=tokens, device_map="cpu", model_kwargs=loading
        )
    # Given like this, the settings are in the pipeline alone.
    pipeline = transformers.pipeline("text-generation", folder, max_new_tokens=tokens, **loading)
    llm = HuggingFacePipeline(pipeline=pipeline)
    return ChatHuggingFace(llm=llm) if name == "ChatHuggingFace" else llm


def parts(model):
    """Return the network and the tokenizer."""
    if isinstance(model, HuggingFaceLLM):
        return model._model, model._tokenizer
    if isinstance(model, HuggingFaceEmbeddings):
        return model._client, model._client.tokenizer
    pipeline = getattr(model, "llm", model).pipeline
    return pipeline.model, pipeline.tokenizer


def misses_then_hits(model, cache):
    before = cache.stats()
    assert ask(model) == ask(model)
    after = cache.stats()
    return (after.misses - before.misses, after.hits - before.hits) == (1, 1)


@pytest.mark.parametrize(("case", "way"), ways_in(LOCAL), ids=str)
def test_the_second_call_hits_and_another_set_up_misses(case, way, folder, cache):
    def load(**changes):
        return attach(build(case.name, folder, **changes), cache, way)

    assert misses_then_hits(load(), cache)
    assert not misses_then_hits(load(), cache)
    assert misses_then_hits(load(dtype=torch.bfloat16), cache)
    assert case.embeds or misses_then_hits(load(tokens=8), cache)
    shutil.rmtree(folder)
    save(folder, seed=1)
    assert misses_then_hits(load(), cache)


@pytest.mark.parametrize("case", LOCAL, ids=str)
def test_a_change_in_memory_misses(case, folder, cache):
    model = attach(build(case.name, folder), cache)
    network, tokenizer = parts(model)
    weight = next(network.parameters())
    changes = [
        lambda: None,
        lambda: weight.detach()[5, 7].add_(1),
        lambda: weight.data.mul_(2),
        lambda: weight.data[5, 7].add_(1),
        lambda: network.register_forward_hook(lambda *_: None),
        lambda: setattr(tokenizer, "chat_template", "w1 {{ messages[0].content }}"),
        lambda: tokenizer.add_tokens(["new"]),
    ]
    if not case.embeds:
        changes.append(lambda: setattr(network.generation_config, "repetition_penalty", 2.0))
    for number, change in enumerate(changes):
        change()
        assert misses_then_hits(model, cache), number


def test_adapters(folder, cache):
    llm = build("HuggingFacePipeline", folder)
    keys = [explain(llm, "q", cache=cache).key]
    config = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    llm.pipeline.model = adapted = get_peft_model(llm.pipeline.model, config).eval()
    assert misses_then_hits(attach(llm, cache), cache)
    keys.append(explain(llm, "q", cache=cache).key)
    with adapted.disable_adapter():
        keys.append(explain(llm, "q", cache=cache).key)
    llm.pipeline.model = adapted.merge_and_unload()
    keys.append(explain(llm, "q", cache=cache).key)
    assert all(keys) and len(set(keys)) == 4


def test_weights_that_are_not_in_memory_go_uncached(folder, cache):
    llm = build("HuggingFacePipeline", folder)
    llm.pipeline.model.to("meta")
    assert "not in memory" in explain(llm, "q", cache=cache).reason


def count_hits(folder, disk):
    from providers.calls import ask, attach
    from providers.catalogue import LOCAL
    from providers.test_local import build
    from tiered_cache import Cache

    with Cache(disk=disk) as cache:
        for case in LOCAL:
            ask(attach(build(case.name, folder), cache), f"q {case}")
        return cache.stats().hits


def test_a_new_process_hits(folder, disk):
    assert count_hits(folder, disk) == 0
    assert in_new_process(count_hits, folder, disk) == len(LOCAL)
