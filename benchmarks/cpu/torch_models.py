"""Times whole models under torch.compile, with Tilewright and with Inductor, as a Markdown table.

    python benchmarks/cpu/torch_models.py [--cache FOLDER] [MODEL ...]

It downloads the models' public weights. Every answer is checked against eager mode. Each first call
is timed in a new process with empty caches. With `--cache`, they and their times are kept, so that
a second run repeats only the later calls.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from measure import Peer, compare, describe_machine, duration, thread_count

BACKENDS = ("tilewright", "inductor")


def inference(kind, name, output, **inputs):
    model = kind.from_pretrained(name).eval()

    def with_backend(backend):
        run = torch.compile(model, backend=backend) if backend else model
        return torch.no_grad()(lambda: run(**inputs)[output])

    return with_backend


def gpt2():
    """GPT-2, 1 x 256 tokens"""
    inputs = {"input_ids": torch.randint(50257, (1, 256)), "use_cache": False}
    return inference(transformers.AutoModelForCausalLM, "openai-community/gpt2", 0, **inputs)


def minilm():
    """all-MiniLM-L6-v2, 8 x 128 tokens, padded"""
    mask = (torch.arange(128) < torch.randint(64, 129, (8, 1))).long()
    inputs = {"input_ids": torch.randint(30522, (8, 128)), "attention_mask": mask}
    return inference(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", 0, **inputs)


def classifier(name):
    image = torch.randn(1, 3, 224, 224)
    return inference(transformers.AutoModelForImageClassification, name, 0, pixel_values=image)


def vit():
    """ViT-base, one image"""
    return classifier("google/vit-base-patch16-224")


def resnet():
    """ResNet-50, one image"""
    return classifier("microsoft/resnet-50")


def training():
    """Forward and backward of a GPT of 4 layers of 256, 8 x 128 tokens"""
    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "n_positions": 128, "vocab_size": 4096}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = transformers.GPT2Config(**sizes, **no_dropout, use_cache=False)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(4096, (8, 128))

    model.loss_type = "ForCausalLM"

    def loss():
        return model(tokens, labels=tokens).loss

    def with_backend(backend):
        run = torch.compile(loss, backend=backend) if backend else loss
        return lambda: torch.autograd.grad(run(), list(model.parameters()))

    return with_backend


MODELS = {make.__name__: make for make in (gpt2, minilm, vit, resnet, training)}


def load(name, folder):
    os.environ["TILEWRIGHT_CACHE_DIR"] = str(folder / name / "tilewright")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / name / "inductor")
    torch.compiler.reset()
    torch.manual_seed(0)
    return MODELS[name]()


def time_first_call(name, backend, folder):
    call = load(name, folder)(backend)
    start = time.perf_counter()
    call()
    (folder / f"{name}.{backend}").write_text(str(time.perf_counter() - start))


def first_call(name, backend, folder):
    record = folder / f"{name}.{backend}"
    if not record.exists():
        command = [sys.executable, __file__, name, "--cache", folder, "--first-call", backend]
        subprocess.run(command, check=True)
    return float(record.read_text())


def measure(name, folder):
    ours_first, theirs_first = (first_call(name, backend, folder) for backend in BACKENDS)
    with_backend = load(name, folder)
    expected = with_backend(None)()

    def check(actual):
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)

    ours, theirs = map(with_backend, BACKENDS)
    (row,) = compare(MODELS[name].__doc__, ours, check, [Peer("Inductor", theirs)])
    cells = [row.work, duration(row.ours), duration(row.theirs), f"{row.ratio:.2f}"]
    cells += [duration(ours_first), duration(theirs_first), f"{theirs_first / ours_first:.1f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return row.ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"run only these: {', '.join(MODELS)}")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--first-call", choices=BACKENDS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    torch.set_num_threads(thread_count())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if given.first_call:
        time_first_call(given.models[0], given.first_call, given.cache)
        return
    print(describe_machine(), end="\n\n")
    print("| Model | Tilewright | Inductor | Speed ratio | First call | Inductor's | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.cache or Path(temporary)
        folder.mkdir(exist_ok=True)
        ratios = [measure(name, folder) for name in given.models or MODELS]
    print(f"\nGeometric mean of the speed ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
