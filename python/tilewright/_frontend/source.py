"""Finding the syntax tree of a function.

A `def` is usually parsed from its own lines alone. Anything unusual goes by way of the whole file:
a lambda, text that indentation does not delimit, or a file that may have changed since its import.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import re
from collections.abc import Iterator
from types import CodeType, FunctionType

from .._errors import TileSyntaxError
from .._language.compiler import IMPORTED_AT

Definition = ast.FunctionDef | ast.Lambda

_QUALIFIERS = r"[\w<>.]+\.(?=<\w+>)"
_CLOCK_SLACK_SECONDS = 0.05  # files are stamped by a coarser clock


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)
    return _definition_of(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _definition_of(code: CodeType, file: str) -> Definition:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise TileSyntaxError(
            f"kernels do not support `async`; make '{code.co_name}' a plain `def`"
        )
    lines = linecache.getlines(file)
    if not lines:
        raise TileSyntaxError(
            f"the source text of '{code.co_name}' cannot be found, as it comes from {file}; "
            "define it in a file or a notebook cell"
        )
    if _may_have_changed(file):
        found = _find_unchanged(code, lines) or _find_unchanged(code, _read_again(file))
    else:
        found = _parse_own_lines(code, lines) or _find_in_file(code, "".join(lines))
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


def _may_have_changed(file: str) -> bool:
    try:
        return os.stat(file).st_mtime > IMPORTED_AT - _CLOCK_SLACK_SECONDS
    except OSError:
        return False


def _read_again(file: str) -> list[str]:
    linecache.updatecache(file)
    return linecache.getlines(file)


@functools.lru_cache(maxsize=8)
def _code_in(text: str) -> list[CodeType]:
    try:
        return list(nested_code(compile(text, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return []


def _find_unchanged(code: CodeType, lines: list[str]) -> Definition | None:
    """The definition that compiles to `code`, wherever in the file it now is."""
    text, wanted = "".join(lines), _fingerprint(code)
    named = [candidate for candidate in _code_in(text) if candidate.co_name == code.co_name]
    matches = [candidate for candidate in named if _fingerprint(candidate) == wanted]
    matches.sort(key=lambda candidate: abs(candidate.co_firstlineno - code.co_firstlineno))
    return _find_in_file(matches[0], text) if matches else None
