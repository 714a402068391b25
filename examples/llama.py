"""Streams text from a Llama-family model, with all the arithmetic in plain tensor functions.

    pip install huggingface_hub safetensors tokenizers ml_dtypes
    python examples/llama.py "The best way to learn a language is" --bits 4

Quantising reports its loss in perplexity. `--check` compares the logits with those of
`transformers`, which needs that and `torch`.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np

import tilewright as tw

GROUP = 32  # weights that share a scale
CANDIDATES = 128  # the likeliest tokens, among which top-p chooses


class Matrix(NamedTuple):
    """Floats with no scales, or groups of int8, or groups of two 4-bit codes to a uint8."""

    values: object
    scales: object = None


@tw.jit
def quantise(weights, BITS: tw.Constant[int]):
    groups = weights.astype(np.float32).reshape(*weights.shape[:-1], -1, GROUP)
    high, low = groups.max(-1), groups.min(-1)
    peak = np.where(high > -low, high, low)
    scales = (peak / (127 if BITS == 8 else -8)).astype(np.float16)
    codes = np.rint(groups / np.where(scales == 0, 1, scales)[..., None])
    if BITS == 8:
        return Matrix(np.clip(codes, -127, 127).astype(np.int8), scales)
    codes = (np.clip(codes, -8, 7) + 8).astype(np.uint8)
    return Matrix(codes[..., : GROUP // 2] | codes[..., GROUP // 2 :] << 4, scales)


def dequantise(matrix, index):
    """`matrix[index]` in float32. A product computes it in registers, and never stores it."""
    values = matrix.values[index]
    if matrix.scales is None:
        return values.astype(np.float32)
    if values.dtype == np.uint8:
        values = np.concatenate([values & 15, values >> 4], -1).astype(np.int8) - 8
    groups = values.astype(np.float32) * matrix.scales[index].astype(np.float32)[..., None]
    return groups.reshape(len(groups), -1)


def rms_norm(x, gain, epsilon):
    return x * tw.rsqrt(tw.mean(x * x, -1, keepdims=True) + epsilon) * gain


def softmax(x):
    e = tw.exp(x - tw.max(x, -1, keepdims=True))
    return e / tw.sum(e, -1, keepdims=True)


def rotate(x, cos, sin):
    """Rotary embedding of (positions, heads, 2, depth / 2). The first half of `sin` is negated."""
    return x * cos[:, None] + x[:, :, ::-1] * sin[:, None]


def attend(queries, keys, values, start):
    """Each head of keys and values serves a group of the queries' heads."""
    count, (heads, length, depth) = len(queries), keys.shape
    queries = queries.reshape(count, heads, -1, depth).permute((1, 2, 0, 3))
    scores = queries @ keys.astype(np.float32)[:, None].mT / math.sqrt(depth)
    is_visible = (
        tw.arange(length, dtype=tw.int32) <= start + tw.arange(count, dtype=tw.int32)[:, None]
    )
    weights = softmax(tw.where(is_visible, scores, -math.inf))
    return (weights @ values.astype(np.float32)[:, None]).permute((2, 0, 1, 3)).reshape(count, -1)


@tw.jit
def forward(tokens, start, weights, cache, EPSILON: tw.Constant[float], KEPT: tw.Constant[int]):
    """The logits after each of the last KEPT tokens. `cache` holds the `start` tokens before."""
    count, (layers, _, heads, _, depth) = len(tokens), cache.shape
    end = start + count
    cos, sin = weights["cos"][start:end], weights["sin"][start:end]
    x = dequantise(weights["embed"], tokens)
    for layer in range(layers):
        normed = rms_norm(x, weights["attention_norm"][layer], EPSILON)
        mixed = (normed @ dequantise(weights["qkv"], layer).T).reshape(count, -1, 2, depth // 2)
        queries = rotate(mixed[:, : -2 * heads], cos, sin)
        keys, values = rotate(mixed[:, -2 * heads : -heads], cos, sin), mixed[:, -heads:]
        cache[layer, 0, :, start:end] = keys.reshape(count, heads, depth).transpose(0, 1)
        cache[layer, 1, :, start:end] = values.reshape(count, heads, depth).transpose(0, 1)
        attended = attend(queries, cache[layer, 0, :, :end], cache[layer, 1, :, :end], start)
        x += attended @ dequantise(weights["out"], layer).T
        normed = rms_norm(x, weights["mlp_norm"][layer], EPSILON)
        gate = normed @ dequantise(weights["gate"], layer).T
        hidden = gate * tw.sigmoid(gate) * (normed @ dequantise(weights["up"], layer).T)
        x += hidden @ dequantise(weights["down"], layer).T
    return rms_norm(x[-KEPT:], weights["norm"], EPSILON) @ dequantise(weights["head"], ...).T


@tw.jit
def sample(logits, temperature, top_p, seed: tw.int64, position):
    """Draws from the fewest likeliest tokens whose probabilities reach `top_p`."""
    chances, tokens = tw.topk(softmax(logits[-1] / temperature), min(CANDIDATES, logits.shape[1]))
    running = tw.cumsum(chances, 0)
    kept = tw.max(tw.where(running - chances < top_p, running, running[0]))
    drawn = tw.random.uniform(seed, tw.full((1,), position, tw.int32)) * kept
    return tokens[tw.sum((running < drawn).astype(tw.int32), 0, keepdims=True)]


@tw.jit
def perplexity(logits, tokens):
    shifted = logits[:-1] - tw.max(logits[:-1], -1, keepdims=True)
    chosen = shifted[tw.arange(len(shifted), dtype=tw.int32), tokens[1:]]
    return tw.exp(tw.mean(tw.log(tw.sum(tw.exp(shifted), -1)) - chosen))


def rotary_tables(config, depth, context):
    scaling = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = scaling.get("rope_theta", config.get("rope_theta", 10000))
    rates = theta ** -(np.arange(0, depth, 2) / depth)
    kind = scaling.get("rope_type", scaling.get("type", "default"))
    if kind == "llama3":
        turns = scaling["original_max_position_embeddings"] * rates / (2 * math.pi)
        ends = scaling["low_freq_factor"], scaling["high_freq_factor"]
        rates *= np.interp(turns, ends, (1 / scaling["factor"], 1))
    elif kind != "default":
        raise ValueError(f"this example has no rotary embedding of the type {kind!r}")
    angles = np.arange(context)[:, None, None] * rates * [[-1], [1]]
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


class Model:
    def __init__(self, config, tensors, bits=16, context=2048):
        """`tensors` has NumPy arrays under the names of a Llama checkpoint."""
        if config["model_type"] != "llama" or any(name.endswith(".bias") for name in tensors):
            raise ValueError("this example runs only models of the type 'llama', with no biases")
        if context > (most := config.get("max_position_embeddings", context)):
            raise ValueError(f"this needs {context} positions, but the model has {most}")
        layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
        depth = config.get("head_dim") or config["hidden_size"] // heads

        def stacked(*names):
            parts = [[f"model.layers.{at}.{name}.weight" for name in names] for at in range(layers)]
            return np.stack([np.concatenate([tensors[part] for part in row]) for row in parts])

        def matrix(array):
            return (
                Matrix(tw.to_device(array)) if bits == 16 else quantise(tw.to_device(array), bits)
            )

        cos, sin = rotary_tables(config, depth, context)
        vectors = {"cos": cos, "sin": sin, "norm": tensors["model.norm.weight"]}
        vectors["attention_norm"] = stacked("input_layernorm")
        vectors["mlp_norm"] = stacked("post_attention_layernorm")
        weights = {name: tw.to_device(array.astype(np.float32)) for name, array in vectors.items()}
        weights["qkv"] = matrix(stacked(*(f"self_attn.{part}_proj" for part in "qkv")))
        weights["out"] = matrix(stacked("self_attn.o_proj"))
        weights |= {part: matrix(stacked(f"mlp.{part}_proj")) for part in ("gate", "up", "down")}
        weights["embed"] = weights["head"] = matrix(tensors["model.embed_tokens.weight"])
        if "lm_head.weight" in tensors:
            weights["head"] = matrix(tensors["lm_head.weight"])
        self.weights, self.epsilon = weights, config["rms_norm_eps"]
        shape = layers, 2, config.get("num_key_value_heads", heads), context, depth
        self.cache = tw.to_device(np.zeros(shape, np.float16))

    def logits(self, tokens, start=0, kept=1):
        tokens = np.array(tokens, np.int32)
        return forward(tokens, start, self.weights, self.cache, self.epsilon, kept)

    def perplexity(self, tokens):
        logits = self.logits(tokens, kept=len(tokens))
        return float(perplexity(logits, np.array(tokens, np.int32)).numpy())

    def generate(self, prompt, count, temperature=0.7, top_p=0.9, seed=0):
        new, start = prompt, 0
        for _ in range(count):
            logits, start = self.logits(new, start), start + len(new)
            new = sample(logits, max(temperature, 1e-6), top_p, seed, start).numpy().tolist()
            yield new[0]


def load(name):
    """The configuration, tensors and tokenizer, from a folder or from the Hugging Face Hub."""
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    files = ["config.json", "tokenizer.json", "model*.safetensors"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    tensors = dict(item for path in folder.glob(files[2]) for item in load_file(path).items())
    if not tensors:
        raise FileNotFoundError(f"{folder} has no {files[2]}")
    config = json.loads((folder / files[0]).read_text())
    return config, tensors, Tokenizer.from_file(str(folder / files[1]))


def compare_with_transformers(name, model, tokens):
    """All but the last token go through at once, and that one goes through the cache."""
    # transformers would take the kernels.py beside this file for a package of that name.
    sys.path[:] = [
        path for path in sys.path if Path(path).resolve() != Path(__file__).resolve().parent
    ]
    import torch
    from transformers import AutoModelForCausalLM

    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    last = len(tokens) - 1
    steps = model.logits(tokens[:last], kept=last), model.logits(tokens[last:], last)
    actual = np.concatenate([logits.numpy() for logits in steps])
    np.testing.assert_allclose(actual, expected, atol=0.1)  # the cache holds float16
    print(f"Logits differ from transformers' by at most {abs(actual - expected).max():.1e}")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--bits", type=int, choices=(16, 8, 4), default=16)
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="compare with transformers")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("give a prompt, and at least one token")
    if not (options.temperature >= 0 and 0 <= options.top_p <= 1):
        parser.error("--temperature cannot be negative, and --top-p is from 0 to 1")
    return options


def main(options):
    from pydoc_data.topics import topics

    from tokenizers.decoders import DecodeStream

    config, tensors, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    prose = tokenizer.encode(" ".join(topics["objects"].split())).ids[:512]  # Python's manual
    context = max(len(prompt) + options.tokens, len(prose))

    model = Model(config, tensors, context=context)
    if options.check:
        compare_with_transformers(options.model, model, prose[:64])
    if options.bits < 16:
        before, model = model.perplexity(prose), Model(config, tensors, options.bits, context)
        print(f"Perplexity: {before:.2f}, and {model.perplexity(prose):.2f} in {options.bits} bits")

    print(options.prompt, end="", flush=True)
    stream, times = DecodeStream(skip_special_tokens=True), []
    for token in prompt:
        stream.step(tokenizer, token)
    sampling = options.temperature, options.top_p, options.seed
    for token in model.generate(prompt, options.tokens, *sampling):
        if token in np.ravel(config.get("eos_token_id")):
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        times.append(time.perf_counter())
    print(f"\n\n{1 / np.median(np.diff(times)):.0f} tokens/s" if len(times) > 2 else "")


if __name__ == "__main__":
    main(parse_options())
