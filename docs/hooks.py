"""MkDocs hooks that put files from outside docs/ on the site.

The README becomes the home page. Any other file that a page links to, such as an example, becomes a
page too. So the same links work in a checkout and on the site, and a missing file fails the build.
"""

import json
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
OUTWARD_LINK = re.compile(r"\]\(((?:\.\./)*)((?:examples|benchmarks)/[\w/]+\.(?:py|c|ipynb))\)")


def _listing(path: Path) -> str:
    if path.suffix != ".ipynb":
        return f"# {path.relative_to(ROOT)}\n\n```{path.suffix[1:]}\n{path.read_text()}```\n"
    forms = {"markdown": "{}", "code": "```python\n{}\n```"}
    cells = json.loads(path.read_text())["cells"]
    return "\n\n".join(forms[cell["cell_type"]].format("".join(cell["source"])) for cell in cells)


def on_files(files, config):
    for name, source in ("index.md", "README.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / source).read_text().replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    texts = [page.content_string for page in files.documentation_pages()]
    for name in sorted({name for text in texts for _, name in OUTWARD_LINK.findall(text)}):
        listing, unlisted = _listing(ROOT / name), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"{name}.md", content=listing, inclusion=unlisted))
    return files


def on_page_markdown(markdown, **_):
    return OUTWARD_LINK.sub(lambda link: f"]({link[1].removeprefix('../')}{link[2]}.md)", markdown)
