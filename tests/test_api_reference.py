"""The API reference has every public name, and each has a docstring that says something."""

import ast
import inspect
import pkgutil
import re
from functools import cache
from itertools import pairwise

from manual import ROOT

import tilewright as tw


def public_names():
    """Each name of `tw`, and of its public modules, with its object."""
    names = {f"tilewright.{name}": getattr(tw, name) for name in dir(tw) if name[0] != "_"}
    for _, name, _ in pkgutil.iter_modules(tw.__path__):
        if name[0] != "_":
            module = pkgutil.resolve_name(f"tilewright.{name}")
            names |= {f"tilewright.{name}.{each}": getattr(module, each) for each in module.__all__}
    return {name: value for name, value in names.items() if not inspect.ismodule(value)}


def reference_entries():
    text = "\n".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    return re.findall(r"^::: (\S+)$", text, re.MULTILINE)


def test_every_public_name_is_in_the_reference_once():
    entries = reference_entries()
    assert sorted(public_names().keys() - set(entries)) == []
    assert len(entries) == len(set(entries))
    for entry in entries:
        pkgutil.resolve_name(entry)


@cache
def attribute_docstrings(module):
    """Python drops a string that follows an assignment, but the reference shows it."""
    bodies = [
        getattr(node, "body", None) for node in ast.walk(ast.parse(inspect.getsource(module)))
    ]
    return {
        ast.unparse(getattr(first, "target", None) or first.targets[0]): ast.literal_eval(
            then.value
        )
        for body in bodies
        if isinstance(body, list)
        for first, then in pairwise(body)
        if isinstance(first, ast.Assign | ast.AnnAssign)
        and isinstance(then, ast.Expr)
        and isinstance(then.value, ast.Constant)
    }


def docstring(name, value):
    """Its own, and not that of its class or of a base class."""
    if isinstance(value, property) or inspect.isroutine(value) or inspect.isclass(value):
        return value.__doc__
    language = tw._language
    modules = language.dtypes, language.enums, language.signatures, language.tiles
    found = [attribute_docstrings(module).get(name.rpartition(".")[2]) for module in modules]
    return next(filter(None, found), None)


def test_every_public_name_and_member_has_a_useful_docstring():
    names = public_names()
    for name, value in list(names.items()):
        if inspect.isclass(value):
            names |= {f"{name}.{key}": each for key, each in vars(value).items() if key[0] != "_"}

    def is_useful(name, text):
        """It is a sentence, and says more than the name does."""
        words = set(re.findall(r"\w+", text.lower())) - set(re.split(r"[._]", name.lower()))
        return len(words - {"a", "an", "the", "of"}) >= 2 and text.rstrip().endswith(".")

    texts = {name: docstring(name, value) or "" for name, value in names.items()}
    assert {name: text for name, text in texts.items() if not is_useful(name, text)} == {}
