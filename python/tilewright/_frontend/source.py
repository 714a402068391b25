"""Finding the syntax tree of a function.

The file may have been edited since its import, whatever its date says. So a definition counts only
if it compiles to the function's own code. A `def` is usually parsed from its own lines alone.
Anything unusual goes by way of the whole file: a lambda, text that indentation does not delimit,
code that has moved, or code that an import hook has rewritten.
"""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import linecache
import os
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._errors import TileSyntaxError

Definition = ast.FunctionDef | ast.Lambda

_QUALIFIERS = r"[\w<>.]+\.(?=<\w+>)"
_MOST_REMEMBERED = 1024
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_MAGIC_CELLS = ("<timed exec>", "<timed eval>", "<magic-timeit>")  # IPython's names


_definitions: dict[tuple[CodeType, str], Definition] = {}


def definition_of(function: FunctionType) -> Definition:
    key = function.__code__, function.__code__.co_filename
    if len(_definitions) > _MOST_REMEMBERED:
        _definitions.clear()
    return _definitions.get(key) or _definitions.setdefault(key, _find(*key, function.__globals__))


def _find(code: CodeType, file: str, namespace: dict[str, Any]) -> Definition:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise TileSyntaxError(
            f"kernels do not support `async`; make '{code.co_name}' a plain `def`"
        )
    if file in _MAGIC_CELLS and (found := _find_in_magic_cells(code)):
        return found
    lines = linecache.getlines(file, namespace)
    if not lines:
        raise TileSyntaxError(
            f"the source text of '{code.co_name}' cannot be found, as it comes from {file}; "
            "define it in a file or a notebook cell"
        )
    found = _parse_own_lines(code, lines)
    if not _is_editable(file, namespace):
        found = found or _find_in_file(code, "".join(lines))
    elif not (found and _compiles_to(found, code, namespace)):
        loader = namespace.get("__loader__")
        found = _find_unchanged(code, "".join(lines), loader)
        found = found or _find_unchanged(code, _read_again(file, namespace), loader)
    if found is None:
        raise TileSyntaxError(
            f"{file} has no `def` or `lambda` that matches '{code.co_name}'; "
            "if the file has been edited since it was imported, reload it or restart Python"
        )
    return found


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _starts_like(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    return (
        isinstance(node, ast.FunctionDef)
        and node.name == code.co_name
        and (node.decorator_list[0] if node.decorator_list else node).lineno == code.co_firstlineno
    )


# ---- The quick way ----


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _parse_own_lines(code: CodeType, lines: list[str]) -> Definition | None:
    first = code.co_firstlineno - 1
    if code.co_name == "<lambda>" or first >= len(lines):
        return None
    indent = _indent_of(lines[first])
    end = max(line or 0 for part in nested_code(code) for _, _, line in part.co_lines())
    while end < len(lines) and (_indent_of(lines[end]) > indent or lines[end].lstrip()[:1] in "#"):
        end += 1
    # Blank lines keep the line numbers, and an `if` keeps the columns.
    padding = "\n" * (first - 1) + "if 1:\n" if indent else "\n" * first
    tree = _parse(padding + "".join(lines[first:end]))
    if tree is None or not tree.body:
        return None
    node = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
    return node if isinstance(node, ast.FunctionDef) and _starts_like(node, code) else None


# ---- By way of the whole file ----


@functools.lru_cache(maxsize=8)
def _definitions_in(text: str) -> list[Definition]:
    tree = _parse(text)
    return [node for node in ast.walk(tree) if isinstance(node, Definition)] if tree else []


def _find_in_file(code: CodeType, text: str) -> Definition | None:
    found = [node for node in _definitions_in(text) if _starts_like(node, code)]
    if len(found) > 1:
        found = [node for node in found if _is_source_of(node, code)]
    # Of nested lambdas that all hold the code, the innermost is its own.
    return max(found, key=lambda node: node.col_offset, default=None)


def _is_source_of(node: Definition, code: CodeType) -> bool:
    """Tell apart the lambdas on one line: by columns, or where there are none, by bytecode."""
    assert isinstance(node, ast.Lambda)
    positions = code.co_positions() if hasattr(code, "co_positions") else ()
    spans = [((line, start), (last, end)) for line, last, start, end in positions if end]
    if spans:
        body = node.body
        first, final = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        spans = [span for span in spans if span[0] != (node.lineno, node.col_offset)] or spans
        return all(first <= start and end <= final for start, end in spans)
    wrapped = f"lambda {', '.join(code.co_freevars)}: {ast.unparse(node)}"
    _, wrapper, *_ = nested_code(compile(wrapped, "", "eval", dont_inherit=True))
    *_, alone = (constant for constant in wrapper.co_consts if isinstance(constant, CodeType))
    return _fingerprint(alone) == _fingerprint(code)


def _fingerprint(code: CodeType) -> object:
    """What decides its behaviour. Python 3.10 keeps qualified names among the constants."""
    constants = [
        _fingerprint(c) if isinstance(c, CodeType) else re.sub(_QUALIFIERS, "", repr(c))
        for c in code.co_consts
    ]
    return code.co_name, code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


# ---- Checking the text against the code ----


def _is_editable(file: str, namespace: dict[str, Any]) -> bool:
    """Unlike the text of a notebook's cell, or of a pickled kernel."""
    return os.path.exists(file) or namespace.get("__file__") == file


def _compile(source: Any, flags: int) -> list[CodeType]:
    try:
        return list(nested_code(compile(source, "", "exec", flags, dont_inherit=True)))
    except (SyntaxError, ValueError):
        return []


def _compiles_to(node: Definition, code: CodeType, namespace: dict[str, Any]) -> bool:
    """Python compiles a name by whether it is a closure's, or was imported, so that is imitated."""
    names = {name for part in nested_code(code) for name in part.co_names if name.isidentifier()}
    imports = [f"import {name}" for name in names if isinstance(namespace.get(name), ModuleType)]
    tree: Any = ast.parse("\n".join([*imports, f"def outer({', '.join(code.co_freevars)}): pass"]))
    is_global = code.co_name not in code.co_freevars
    declaration = ast.parse(f"global {code.co_name}" * is_global).body
    tree.body[-1].body = [*declaration, node]
    wanted = _fingerprint(code)
    candidates = _compile(tree, code.co_flags & _FUTURE_FLAGS)
    return any(_fingerprint(each) == wanted for each in candidates if each.co_name == code.co_name)


def _read_again(file: str, namespace: dict[str, Any]) -> str:
    return "".join(linecache.updatecache(file, namespace))


@functools.lru_cache(maxsize=8)
def _code_in(text: str, flags: int) -> list[CodeType]:
    return _compile(text, flags)


@functools.lru_cache(maxsize=8)
def _rewritten_code_in(text: str, file: str, loader: Any) -> list[CodeType]:
    """As an import hook compiles it, such as pytest's or a run-time type checker's."""
    if (tree := _parse(text)) is None:
        return []
    pytest = sys.modules.get("_pytest.assertion.rewrite")
    if pytest and isinstance(loader, pytest.AssertionRewritingHook):
        pytest.rewrite_asserts(tree, text.encode(), file, loader.config)
        return _compile(tree, 0)
    hook = getattr(loader, "source_to_code", None)
    try:
        return list(nested_code(hook(text.encode(), file))) if hook else []
    except (SyntaxError, ValueError):
        return []


def _best_match(code: CodeType, candidates: list[CodeType]) -> CodeType | None:
    wanted = _fingerprint(code)
    matches = [
        each for each in candidates if each.co_name == code.co_name and _fingerprint(each) == wanted
    ]
    return min(
        matches, key=lambda each: abs(each.co_firstlineno - code.co_firstlineno), default=None
    )


def _find_unchanged(code: CodeType, text: str, loader: object) -> Definition | None:
    """The definition that compiles to `code`, wherever in the file it now is."""
    match = _best_match(code, _code_in(text, code.co_flags & _FUTURE_FLAGS))
    match = match or _best_match(code, _rewritten_code_in(text, code.co_filename, loader))
    return match and _find_in_file(match, text)


def _find_in_magic_cells(code: CodeType) -> Definition | None:
    """`%%time` keeps no text for the code that it compiles, but the shell's history has it."""
    shell = sys.modules["IPython"].get_ipython()
    for cell in reversed(shell.history_manager.input_hist_raw):
        magic, _, body = cell.lstrip().partition("\n")
        if not magic.startswith("%%"):
            continue
        text = shell.transform_cell(body)
        found = _find_in_file(code, text)
        if found and (
            _find_unchanged(code, text, None) or _compiles_to(found, code, shell.user_ns)
        ):
            file = code.co_filename
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
            return found
    return None
