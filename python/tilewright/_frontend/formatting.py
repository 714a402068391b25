"""Text that holds run-time values: f-strings, `str`, `repr` and `print`."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import Dim
from .._errors import TileSyntaxError, TileTypeError
from .._language.arrays import Composite
from .._language.tiles import Tile
from .._tensor.python_numbers import is_float_tile
from .scopes import LocalDict
from .values import check_fits, check_length, describe, is_dataclass, is_immutable, is_named_tuple
from .watching import class_attribute

if TYPE_CHECKING:
    from .translator import Translator

# The part of Python's format specifications that printf can follow.
_SPECIFICATION = r"([<>]?)([+ ]?#?0?\d*(?:\.\d+)?)([doxXeEfFgG]?)"
_PERCENT_FIELD = r"%(-?)([+ ]?#?\d*(?:\.\d+)?)([disroxXeEfFgG%])"


class Field(NamedTuple):
    value: Tile | Dim
    conversion: str  # printf's, with `v` for the one that suits the dtype
    style: str = ""  # the same as Python's format specification


class Formatted(Composite):
    """A string with at least one run-time value in it."""

    _CARRIED = ("parts",)
    parts: tuple[str | Field, ...]

    def __repr__(self) -> str:
        return "a string that holds run-time values"


Text = str | Formatted


def _parts_of(text: Text) -> tuple[str | Field, ...]:
    return text.parts if isinstance(text, Formatted) else (text,)


def join_text(pieces: Iterable[Text], separator: Text = "") -> Text:
    parts: list[str | Field] = []
    for position, piece in enumerate(pieces):
        parts += _parts_of(separator) * (position > 0 and separator != "") + _parts_of(piece)
    check_length(sum(map(len, parts)))
    literal = [part for part in parts if isinstance(part, str)]
    return "".join(literal) if len(literal) == len(parts) else Formatted(tuple(parts))


def _quoted(text: Formatted) -> Text:
    """As `repr` would quote it, if the values were already in it."""
    quote = repr("".join(part for part in text.parts if isinstance(part, str)))[0]
    other = "'" if quote == '"' else '"'
    escaped = [repr(part + other)[1:-2] if isinstance(part, str) else part for part in text.parts]
    return Formatted((quote, *escaped, quote))


def _is_own_method(method: Any) -> bool:
    """Whether the user wrote it, and the `dataclass` decorator did not."""
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    return code is not None and code.co_filename != "<string>"


def _record_text(translator: Translator, name: str, fields: Iterable[tuple[str, Any]]) -> Text:
    shown = [
        join_text([f"{key}=", text_of(translator, value, is_repr=True)]) for key, value in fields
    ]
    return join_text([name, "(", join_text(shown, ", "), ")"])


def _dataclass_text(translator: Translator, value: Any, is_repr: bool) -> Text:
    import dataclasses

    kind = type(value)
    for name in ("__repr__",) if is_repr else ("__str__", "__repr__"):
        if _is_own_method(class_attribute(kind, name)):
            text = translator.call(translator.host.attribute(kind, name), (value,), {})
            return _require_text(text, f"the result of {name}")
    if class_attribute(kind, "__repr__") is object.__repr__:
        return f"<{kind.__name__} object>"
    shown = [field.name for field in dataclasses.fields(kind) if field.repr]
    return _record_text(translator, kind.__name__, [(key, getattr(value, key)) for key in shown])


def text_of(translator: Translator, value: Any, *, is_repr: bool) -> Text:
    translator.count_steps(2)
    if isinstance(value, (Tile, Dim)):
        return Formatted((Field(value, "%v"),))
    if isinstance(value, Formatted):
        return _quoted(value) if is_repr else value
    if is_named_tuple(type(value)):
        return _record_text(translator, type(value).__name__, value._asdict().items())
    if isinstance(value, tuple):
        items = join_text([text_of(translator, item, is_repr=True) for item in value], ", ")
        if translator.host.is_list(value):
            return join_text(["[", items, "]"])
        return join_text(["(", items, ",)" if len(value) == 1 else ")"])
    if type(value) is LocalDict:
        entries = [
            join_text([f"{key!r}: ", text_of(translator, item, is_repr=True)])
            for key, item in value.items()
        ]
        return join_text(["{", join_text(entries, ", "), "}"])
    if is_dataclass(type(value)):
        return _dataclass_text(translator, value, is_repr)
    check_fits(value)
    show = repr if is_repr else str
    return show(value) if is_immutable(value) else str(translator.observe(lambda: show(value)))


def _require_text(value: Any, role: str) -> Text:
    if not isinstance(value, (str, Formatted)):
        raise TileTypeError(f"{role} must be a string, but it is {describe(value)}")
    return value


def _python_format(value: Any, specification: str) -> str | None:
    with contextlib.suppress(ValueError):
        return None if re.search(r"\d{4}", specification) else format(value, specification)
    return None


def _with_specification(translator: Translator, value: Any, specification: str) -> Text:
    """What a tensor function prints is formatted by Python, and what a kernel prints by printf."""
    if isinstance(value, (Tile, Dim)):
        example = 0.0 if is_float_tile(value) else 0
        is_valid = _python_format(example, specification) is not None
        if is_valid and translator.is_tensor:
            return Formatted((Field(value, "%v", specification),))
        if not translator.is_tensor and (match := re.fullmatch(_SPECIFICATION, specification)):
            align, style, letter = match.groups()
            conversion = f"%{'-' * (align == '<')}{style}{letter or 'v'}"
            return Formatted((Field(value, conversion, specification * is_valid),))
    is_plain = isinstance(value, (int, float, str))
    if is_plain and (text := _python_format(value, specification)) is not None:
        return text
    raise TileTypeError(f"{describe(value)} cannot be formatted with ':{specification}'")


def _replacement_field(translator: Translator, string: ast.expr, node: ast.FormattedValue) -> Text:
    value = translator.evaluate(node.value)
    translator.locate(string)
    pieces = node.format_spec.values if isinstance(node.format_spec, ast.JoinedStr) else []
    is_converted = node.conversion != -1
    is_literal = all(isinstance(piece, ast.Constant) for piece in pieces)
    if not translator.is_tensor and (is_converted or not is_literal):
        raise TileSyntaxError(
            "an f-string in a kernel takes a literal format, and no `!r`, `!s`, `!a` or `=`"
        )
    specification = f_string(translator, ast.copy_location(ast.JoinedStr(pieces), string))
    if not isinstance(specification, str):
        raise TileTypeError("the format in an f-string must be known at compile time")
    if is_dataclass(type(value)) and _is_own_method(class_attribute(type(value), "__format__")):
        raise TileTypeError(f"kernels cannot run {type(value).__name__}.__format__; use str()")
    if specification:
        return _with_specification(translator, value, specification)
    return text_of(translator, value, is_repr=is_converted and chr(node.conversion) != "s")


def f_string(translator: Translator, node: ast.JoinedStr) -> Text:
    return join_text(
        _replacement_field(translator, node, piece)
        if isinstance(piece, ast.FormattedValue)
        else translator.evaluate(piece)
        for piece in node.values
    )


def percent(translator: Translator, template: str, given: Any) -> Text:
    """`template % given`."""
    values = [*given] if type(given) is tuple and not translator.host.is_list(given) else [given]
    literal, *rest = re.split(_PERCENT_FIELD, template)
    fields = [rest[at : at + 4] for at in range(0, len(rest), 4)]
    if sum(letter != "%" for _, _, letter, _ in fields) != len(values):
        raise TileTypeError(f"{template!r} does not take {len(values)} values; use an f-string")
    pieces: list[Text] = [literal]
    for left, style, letter, following in fields:
        value = "%" if letter == "%" else values.pop(0)
        if letter in "sr%" and not style:
            pieces += [text_of(translator, value, is_repr=letter == "r"), following]
            continue
        value = translator.call(int, (value,), {}) if letter in "di" else value
        align = "<" if left else "" if style.startswith("0") or not translator.is_tensor else ">"
        specification = align + style + {"i": "d", "s": "", "r": ""}.get(letter, letter)
        pieces += [_with_specification(translator, value, specification), following]
    return join_text(pieces)


def print_values(translator: Translator, values: tuple[Any, ...], separator: Any, end: Any) -> None:
    shown = [text_of(translator, value, is_repr=False) for value in values]
    line = join_text([join_text(shown, _require_text(separator, "sep")), _require_text(end, "end")])
    translator.print_line(line)


def emit_printf(translator: Translator, line: Text) -> None:
    parts = _parts_of(line)
    text = "".join(p.replace("%", "%%") if isinstance(p, str) else p.conversion for p in parts)
    translator.emit("print", text, tuple(p.value for p in parts if isinstance(p, Field)), True)
