"""A Griffe extension for what the source does not show: C classes, and methods made by a helper."""

import inspect
import sys

import griffe

import tilewright


def _describe(documented, value):
    """Give it the docstring of the object that it is at run time, led by the signature."""
    if documented.docstring or not value.__doc__:
        return
    signature = inspect.signature(value)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    call = f"{documented.name}{inspect.Signature(parameters)}"
    text = f"```python\n{call}\n```\n\n{inspect.getdoc(value)}"
    documented.docstring = griffe.Docstring(text, parent=documented)


class RuntimeDocstrings(griffe.Extension):
    def on_class(self, *, cls, **_):
        live = getattr(sys.modules.get(cls.module.path), cls.name, None)
        if live is tilewright.Dim:
            _describe(cls, live)
        for name, member in cls.members.items():
            if member.is_attribute and inspect.isfunction(method := getattr(live, name, None)):
                _describe(member, method)
