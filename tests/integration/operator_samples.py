"""Checks the torch.compile back end on PyTorch's own operator samples, against eager mode.

    python tests/integration/operator_samples.py [--samples N] [--dtype D] [--dynamic] [NAME ...]

Values and gradients are compared wherever a sample compiles with no fallback. PyTorch rewrites some
operators before any back end sees them, and a sample whose answer that changes is skipped.
"""

import argparse
import collections
import contextlib
import sys
import warnings

import torch
from torch._functorch.aot_autograd import aot_function
from torch._functorch.compilers import nop
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tilewright as tw
from tilewright._dynamo import aot_options
from tilewright._dynamo.segments import is_random

OPERATORS = {info.full_name: info for info in op_db}

# Their results are random, or are whatever memory held.
UNREPEATABLE = ("empty", "rand", "dropout", "bernoulli", "uniform", "rrelu", "resize")

NARROW = torch.float16, torch.bfloat16
TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


class Skipped(Exception):
    """The sample is random, PyTorch cannot trace it, or it needs an operator that we lack."""


class StableSorts(TorchDispatchMode):
    """Ties in a sort may otherwise come in any order."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is not torch.ops.aten.sort.default:
            return operator(*args, **kwargs or {})
        return torch.sort(
            args[0], stable=True, **dict(zip(["dim", "descending"], args[1:], strict=False))
        )


def outcome(function, tensors):
    """The results, the gradients for fixed cotangents, and the arguments afterwards."""
    torch.default_generator.manual_seed(0)
    results = [x for x in tree_leaves(function(*tensors)) if torch.is_tensor(x)]
    sources = [x for x in tensors if x.requires_grad]
    sinks = [x for x in results if x.requires_grad]
    if not (sources and sinks):
        return results, [], tensors
    generator = torch.Generator().manual_seed(0)
    # Every float dtype holds these exactly, so a run in float64 gets the same ones.
    cotangents = [torch.randn(x.shape, generator=generator).bfloat16().to(x.dtype) for x in sinks]
    gradients = torch.autograd.grad(sinks, sources, cotangents, materialize_grads=True)
    return results, gradients, tensors


def copies(tensors):
    """With the same strides."""

    def copy(x):
        storage = x.untyped_storage().clone()
        made = torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())
        return made.requires_grad_(x.requires_grad)

    return [copy(x) for x in tensors]


def widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.dtype in NARROW else x


def difference(actual, expected, tolerance, **options):
    try:
        assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, **options)
    except AssertionError as error:
        return error
    return None


def check_sample(info, sample, dynamic=False):
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]

    def function(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        first, arguments, keywords = tree_unflatten(filled, structure)
        return info.op(first, *arguments, **keywords)

    options, failures = aot_options(fallback=False), []
    compile_aten = options.pop("fw_compiler")

    def noting_failures(call):
        def noted(*arguments):
            try:
                return call(*arguments)
            except Exception as error:
                failures.append(error)
                raise

        return noted

    def compiler(module, inputs):
        if any(map(is_random, module.graph.nodes)):
            raise Skipped("randomness")
        compiled = noting_failures(noting_failures(compile_aten)(module, inputs))
        compiled._boxed_call = True
        return compiled

    try:
        with StableSorts() if "sort" in info.name else contextlib.nullcontext():
            expected = outcome(function, copies(tensors))
        traced = aot_function(function, compiler, dynamic=dynamic, **options)
        actual = outcome(traced, copies(tensors))
    except Skipped:
        raise
    except Exception as error:
        if "entirely functional graph" in str(error):  # we chose a decomposition that mutates
            raise
        if not failures:
            raise Skipped("PyTorch") from error
        if "Tilewright cannot compile" in str(error):
            raise Skipped(str(error).split()[3].rstrip(".,")) from error
        raise failures[0] from None
    tolerance = max((TOLERANCES.get(x.dtype, 0) for x in [*tensors, *expected[0]]), default=0)
    if wrong := difference(actual, expected, tolerance):
        if any(x.dtype in NARROW for x in tensors):  # eager mode may round or overflow sooner
            exact = outcome(function, [widened(x) for x in copies(tensors)])
            if not difference(actual, exact, tolerance, check_dtype=False):
                return
        rewritten = outcome(aot_function(function, nop), copies(tensors))
        if difference(rewritten, expected, tolerance) and not difference(
            actual, rewritten, tolerance
        ):
            raise Skipped("PyTorch") from wrong
        raise wrong


def without_ties(sample):
    """For `topk`, which promises no order among them."""
    x, axis = sample.input, (*sample.args, -1)[1]
    distinct = torch.rand(x.shape).argsort(axis).to(x.dtype)
    sample.input = distinct.requires_grad_(x.requires_grad)
    return sample


def samples_of(info, dtype, most=None):
    """Evenly spaced ones."""
    if dtype not in info.supported_dtypes("cpu") or any(x in info.name for x in UNREPEATABLE):
        return []
    needs_gradients = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    torch.default_generator.manual_seed(0)
    requires_grad = needs_gradients and dtype.is_floating_point
    samples = list(info.sample_inputs_func(info, "cpu", dtype, requires_grad))
    if info.name == "topk":
        samples = list(map(without_ties, samples))
    if most is None or len(samples) <= most:
        return samples
    return [samples[(2 * at + 1) * len(samples) // (2 * most)] for at in range(most)]


def check_operator(name, dtype, most, dynamic):
    counts = collections.Counter()
    for sample in samples_of(OPERATORS[name], dtype, most):
        try:
            check_sample(OPERATORS[name], sample, dynamic)
            counts["passed"] += 1
        except Skipped as reason:
            counts[f"skipped for {reason}"] += 1
            if counts.total() >= 3 and not counts["passed"] + counts["failed"]:
                break
        except Exception as error:
            counts["failed"] += 1
            message = " ".join(str(error).split())[:300]
            print(f"FAILED {name}: {type(error).__name__}: {message}\n  {sample.summary()[:400]}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="as in op_db; by default all")
    parser.add_argument("--samples", type=int, help="at most so many for each operator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dynamic", action="store_true", help="with symbolic sizes")
    parser.add_argument("--backend", default="sim")
    parser.add_argument("--start", type=int, default=0, help="skip so many operators")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    operators, totals = 0, collections.Counter()
    with tw.backend(given.backend):
        for number, name in [*enumerate(given.names or OPERATORS)][given.start :]:
            counts = check_operator(name, getattr(torch, given.dtype), given.samples, given.dynamic)
            operators, totals = operators + bool(counts["passed"]), totals + counts
            print(number, name, dict(+counts), flush=True)
    print(f"{totals['passed']} samples of {operators} operators passed; {totals['failed']} failed")
    sys.exit(bool(totals["failed"]))


if __name__ == "__main__":
    main()
