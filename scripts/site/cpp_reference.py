"""A MkDocs hook that adds Doxygen's pages for the public headers, and an index of their names."""

import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
# The Doxyfile's OUTPUT_DIRECTORY.
OUTPUT = ROOT / "build/doxygen"


def on_files(files: Files, config: MkDocsConfig) -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    subprocess.run(["doxygen", "scripts/site/Doxyfile"], cwd=ROOT, check=True)
    for path in (OUTPUT / "html").rglob("*.*"):
        uri = f"reference/cpp/{path.relative_to(OUTPUT / 'html')}"
        files.append(File.generated(config, uri, abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != "reference/cpp.md":
        return markdown
    return "\n\n".join([markdown, *index_of_headers()])


def index_of_headers() -> Iterator[str]:
    """For each header: a heading, its first comment, and a link to each name that it declares."""
    compounds = [
        compound
        for path in sorted(OUTPUT.glob("xml/*.xml"))
        for compound in parse(path).iterfind("compounddef")
        if compound.get("prot") != "private"
    ]
    links: dict[str, dict[str, str]] = defaultdict(dict)
    for compound in compounds:
        for name, element in declarations(compound):
            # Doxygen's id is PAGE, or PAGE_1ANCHOR for a member. Overloads share the first link.
            page, _, anchor = element.attrib["id"].rpartition("_1")
            url = f"{element.get('id')}.html" if element is compound else f"{page}.html#{anchor}"
            name = name.removeprefix("gradatim::")
            links[header_of(element)].setdefault(name, f"[`{name}`](cpp/{url})")
    for file in sorted((c for c in compounds if c.get("kind") == "file"), key=header_of):
        if names := links[header_of(file)]:
            yield f"## [`{header_of(file)}`](cpp/{file.get('id')}.html)"
            yield "".join(
                text for brief in file.iterfind("briefdescription") for text in brief.itertext()
            ).strip()
            yield ", ".join(names[name] for name in sorted(names))


def declarations(compound: Element) -> Iterator[tuple[str, Element]]:
    """A class itself, or the functions, aliases and constants of a namespace or a C header."""
    if compound.get("kind") in ("class", "struct", "concept"):
        yield compound.findtext("compoundname", ""), compound
    elif compound.get("kind") in ("namespace", "file"):
        for member in compound.iter("memberdef"):
            name = member.findtext("qualifiedname") or member.findtext("name")
            # Doxygen gives an unnamed enum a name with an @.
            if name and "@" not in name:
                yield name, member


def header_of(element: Element) -> str:
    return next(element.iterfind("location")).attrib["file"]
