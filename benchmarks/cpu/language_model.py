"""`examples/llama.py` beside llama.cpp, with the same weights, formats and number of threads.

It needs that example's packages, `gguf`, and a native build of `llama-cpp-python`. llama.cpp is
timed with and without flash attention, and in both 16-bit formats, and its best counts.
"""

import functools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import PAUSE_SECONDS, Row, is_installed, thread_count

import tilewright as tw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, SHORT_PROMPT, STEPS = 2048, 32, 32
FORMATS = {16: ("F16", "BF16"), 8: ("Q8_0",), 4: ("Q4_0",)}
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


@functools.cache
def checkpoint():
    from pydoc_data.topics import topics

    import llama

    config, tensors, tokenizer = llama.load(MODEL)
    return config, tensors, tokenizer.encode(" ".join(topics["types"].split())).ids[:PROMPT]


def write_gguf(path, kind):
    import gguf

    config, tensors, _ = checkpoint()
    depth = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    for name, tensor in tensors.items():
        values = tensor.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves
            values = values.reshape(-1, 2, depth // 2, values.shape[1]).swapaxes(1, 2)
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        renamed = functools.reduce(lambda text, pair: text.replace(*pair), GGUF_NAMES.items(), name)
        packed = gguf.quantize(values.reshape(tensor.shape), stored)
        writer.add_tensor(renamed, packed, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_model(path, flash_attn):
    """A function like `llama.Model.logits`."""
    import llama_cpp

    threads = {"n_threads": thread_count(), "n_threads_batch": thread_count()}
    model = llama_cpp.Llama(
        str(path), n_ctx=PROMPT, n_batch=PROMPT, flash_attn=flash_attn, verbose=False, **threads
    )

    def logits(tokens, start):
        model.n_tokens = start
        model.eval(tokens)
        last = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return np.ctypeslib.as_array(last, (model.n_vocab(),)).copy()

    return logits


def make_models(bits):
    """Ours, the bytes of its weights, and each of the peer's settings."""
    import llama

    model = llama.Model(*checkpoint()[:2], bits, PROMPT)
    matrices = [model.weights[name] for name in ("qkv", "out", "gate", "up", "down", "head")]
    size = sum(part.numpy().nbytes for matrix in matrices for part in matrix if part is not None)
    peers = []
    with tempfile.TemporaryDirectory() as folder:
        for kind in FORMATS[bits]:
            write_gguf(Path(folder, kind), kind)
            peers += [llama_cpp_model(Path(folder, kind), flash) for flash in (False, True)]
    return lambda tokens, start: model.logits(tokens, start).numpy()[0], size, peers


def timed(model, tokens, start):
    began = time.perf_counter()
    logits = model(tokens, start)
    return time.perf_counter() - began, logits


def check_logits(ours, theirs):
    """llama.cpp also rounds activations, to as few as 8 bits."""
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert error < 0.1, f"the logits differ by {error:.0%}"


def read_bandwidth(size):
    """Bytes a second, of a sum over that many bytes on all threads."""
    array, total = np.ones((size >> 16, 1 << 14), np.float32), tw.jit(lambda x: tw.sum(x, 1))
    return array.nbytes / min(timed(lambda *_: total(array), 0, 0)[0] for _ in range(20))


def decoding(bits):
    ours, size, peers = make_models(bits)
    tokens, models = checkpoint()[2], [ours, *peers]
    times, logits = [[] for _ in models], {}
    for model in models:
        model(tokens[:SHORT_PROMPT], 0)
    for _ in range(3):
        for model, samples in zip(models, times, strict=True):
            time.sleep(PAUSE_SECONDS)
            for at in range(SHORT_PROMPT, SHORT_PROMPT + STEPS):
                seconds, logits[model] = timed(model, tokens[at : at + 1], at)
                samples.append(seconds)
    for peer in peers:
        check_logits(logits[ours], logits[peer])
    own, *others = map(statistics.median, times)
    work = f"SmolLM2-135M, {bits} bits, decoding a token"
    yield Row(work, own, "llama.cpp", min(others))
    yield Row(work, own, "reading its weights", size / read_bandwidth(size))


def prefill(bits):
    ours, _, peers = make_models(bits)
    tokens = checkpoint()[2]
    ours(tokens, 0)
    short = [timed(peer, tokens[:256], 0)[0] for peer in peers[1::2]]
    first = 2 * short.index(min(short))  # the faster format, in both settings
    own, logits = timed(ours, tokens, 0)
    others = [timed(peer, tokens, 0) for peer in peers[first : first + 2]]
    for _, theirs in others:
        check_logits(logits, theirs)
    work = f"SmolLM2-135M, {bits} bits, a prefill of {PROMPT}"
    yield Row(work, own, "llama.cpp", min(seconds for seconds, _ in others))


SUITES = {
    f"{suite.__name__}-{bits}": functools.partial(suite, bits)
    for suite in (decoding, prefill)
    for bits in FORMATS
    if all(map(is_installed, ("llama_cpp", "gguf", "tokenizers", "safetensors")))
}
