"""The example's model, on small random weights, against a plain NumPy Llama with no cache."""

import llama
import numpy as np
import pytest
from kernels import attention_reference, rms_norm_reference, wide
from ml_dtypes import bfloat16

HEADS, SHARED, DEPTH, WIDTH, HIDDEN, WORDS = 4, 2, 16, 64, 96, 50
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": SHARED,
    "hidden_size": WIDTH,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
}
SHAPES = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (SHARED * DEPTH, WIDTH),
    "self_attn.v_proj": (SHARED * DEPTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (HIDDEN, WIDTH),
    "mlp.up_proj": (HIDDEN, WIDTH),
    "mlp.down_proj": (WIDTH, HIDDEN),
}


def random_checkpoint():
    """Each group of 32 weights is a multiple of 1/64 from -8 to 7, so 4 bits hold it exactly."""
    random = np.random.default_rng(0)
    shapes = {f"model.layers.{at}.{name}": shape for at in (0, 1) for name, shape in SHAPES.items()}
    shapes |= {"model.embed_tokens": (WORDS, WIDTH), "lm_head": (WORDS, WIDTH)}
    tensors = {}
    for name, shape in (shapes | {"model.norm": (WIDTH,)}).items():
        codes = random.integers(-7, 8, shape)
        codes[..., ::32] = -8
        tensors[f"{name}.weight"] = (codes / (64 if len(shape) == 2 else 4)).astype(bfloat16)
    return tensors


def reference_logits(tensors, tokens):
    def weight(name):
        return wide(tensors[f"{name}.weight"])

    def by_head(x, name):
        return (x @ weight(name).T).reshape(len(x), -1, DEPTH).swapaxes(0, 1)

    def rotated(x):
        angles = np.outer(np.arange(len(tokens)), 100 ** -(np.arange(0, DEPTH, 2) / DEPTH))
        turned = (x[..., : DEPTH // 2] + 1j * x[..., DEPTH // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = weight("model.embed_tokens")[tokens]
    for layer in ("model.layers.0", "model.layers.1"):
        h = rms_norm_reference(x, weight(f"{layer}.input_layernorm"), 1e-5)
        q, k, v = (by_head(h, f"{layer}.self_attn.{part}_proj") for part in "qkv")
        k, v = (np.repeat(part, HEADS // SHARED, 0) for part in (rotated(k), v))
        attended = attention_reference(rotated(q), k, v, DEPTH**-0.5, True)
        x = x + np.concatenate(attended, -1) @ weight(f"{layer}.self_attn.o_proj").T
        h = rms_norm_reference(x, weight(f"{layer}.post_attention_layernorm"), 1e-5)
        gate, up = (h @ weight(f"{layer}.mlp.{part}_proj").T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}.mlp.down_proj").T
    return rms_norm_reference(x, weight("model.norm"), 1e-5) @ weight("lm_head").T


def test_a_prompt_and_then_a_token_in_four_bits(backend):
    tensors, tokens = random_checkpoint(), [5, 49, 0, 42, 7, 7, 1]
    model, expected = llama.Model(CONFIG, tensors, 4, 8), reference_logits(tensors, tokens)
    steps = [model.logits(tokens[:5], kept=5), model.logits([7], 5), model.logits([1], 6)]
    actual = np.concatenate([logits.numpy() for logits in steps])
    np.testing.assert_allclose(actual, expected, atol=5e-3)  # the cache holds float16

    chances = np.exp(expected) / np.exp(expected).sum(-1, keepdims=True)
    wanted = np.prod(chances[range(6), tokens[1:]]) ** (-1 / 6)
    assert llama.perplexity(actual, np.array(tokens, np.int32)) == pytest.approx(wanted, 1e-2)


def test_a_context_longer_than_the_model_is_refused():
    with pytest.raises(ValueError, match="needs 9 positions, but the model has 8"):
        llama.Model(CONFIG | {"max_position_embeddings": 8}, random_checkpoint(), context=9)


def test_eight_bits_are_within_half_a_step(backend, normal):
    weights = normal(5, 64)
    weights[2, :32] = 0
    values, scales = llama.quantise(weights, 8)
    groups = weights.reshape(5, 2, 32)
    error = abs(values * wide(scales)[..., None] - groups)
    assert values.dtype == np.int8 and (error <= abs(groups).max(-1, keepdims=True) / 250).all()


@pytest.mark.parametrize(("top_p", "shares"), [(0.7, [0, 5 / 8, 0, 3 / 8]), (0, [0, 1, 0, 0])])
def test_top_p_draws_only_the_likeliest(backend, top_p, shares):
    logits = np.log(np.array([[0.05, 0.5, 0.15, 0.3]], np.float32))
    drawn = [llama.sample(logits, 1.0, top_p, 2**40, position)[0] for position in range(300)]
    assert set(drawn) == set(np.flatnonzero(shares))
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 300, shares, atol=0.08)
