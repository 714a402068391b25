import graphlib
import re
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "csrc"
LAYERS = [
    "base",
    "algebra",
    "ir",
    "target",
    "passes",
    "codegen",
    "driver",
    "runtime",
    "analysis",
    "sim",
    "binding",
]


def test_a_folder_includes_only_the_layers_before_it():
    for path in SOURCE.rglob("*.[ch]"):
        layer, text = path.relative_to(SOURCE).parts[0], path.read_text()
        for included in re.findall(r'#include "(\w+)/', text):
            assert LAYERS.index(included) <= LAYERS.index(layer), path
        assert layer == "binding" or not re.search(r"#include <(Python\.h|numpy/)", text), path


def test_no_type_name_is_defined_twice():
    """A search for a type's name should find one definition, even if both would be private."""
    with_body = r"^typedef (?:struct|union|enum)[^;{]*\{(?:[^\n]*|.*?\n)\} (\w+);"
    on_one_line = r"^typedef (?!struct \w+ \w+;)[^{;\n]*?(?:\(\*(\w+)\)\(|(\w+);)"
    tagged = r"^struct (\w+) \{"
    files = defaultdict(set)
    for path in SOURCE.rglob("*.[ch]"):
        for match in re.finditer(
            f"{with_body}|{on_one_line}|{tagged}", path.read_text(), re.M | re.S
        ):
            files[match[match.lastindex]].add(str(path.relative_to(SOURCE)))
    assert files["Op"] == files["Value"] == files["OpList"] == {"ir/ir.h"}
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_the_files_of_the_launch_path_do_not_call_one_another_in_a_circle():
    folders = "runtime", "binding/launch", "binding/device"
    texts = {path: path.read_text() for name in folders for path in (SOURCE / name).glob("*.c")}
    definition = r"^(?!static|typedef|enum|struct)\w[\w *]*?\b(\w+)(?:\([^;{]*\) \{$|(?:\[\])? = )"
    homes = {
        name: path for path, text in texts.items() for name in re.findall(definition, text, re.M)
    }
    uses = {
        path: {homes[word] for word in re.findall(r"(?<![.>])\b\w+", text) if word in homes}
        - {path}
        for path, text in texts.items()
    }
    assert SOURCE / "runtime/run.c" in uses[SOURCE / "binding/launch/running.c"]
    graphlib.TopologicalSorter(uses).prepare()


def test_only_the_system_layer_knows_the_operating_system():
    in_c = r"__linux|__APPLE|#include <(sys|linux|mach)/|\"/?(proc|sys)/|sched_[gs]etaffinity"
    in_python = r"sys\.platform|platform\.system|\"/(proc|sys)/|sched_[gs]etaffinity"
    files = {path: in_c for path in SOURCE.rglob("*.[ch]")}
    files |= {path: in_python for path in SOURCE.with_name("python").rglob("*.py")}
    knowing = {path.name for path, pattern in files.items() if re.search(pattern, path.read_text())}
    assert knowing == {"system.c", "system.h", "system.py"}
