"""A MkDocs hook that lets the manual's pages be written for a git host.

A file outside docs/ that a page links to becomes a page of the site. The navigation follows the
folders, each in the order in which its index.md links to its pages.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
# The folder of the site that holds the files from outside docs/.
CHECKOUT = "checkout"
# The path in `[text](path#anchor)`.
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=(?:#[^)]*)?\))")
IMAGES = (".png", ".svg")

Navigation = list["str | dict[str, Navigation]"]


def on_files(files: Files, config: MkDocsConfig) -> None:
    config.nav = navigation(DOCS)
    pending = [path for page in DOCS.rglob("*.md") for path in linked_from(page)]
    while pending:
        path = pending.pop()
        if path.is_relative_to(DOCS) or files.get_file_from_path(uri_of(path)):
            continue
        content = path.read_bytes() if path.suffix in IMAGES else as_markdown(path)
        files.append(
            File.generated(
                config, uri_of(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV
            )
        )
        pending += linked_from(path)


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = Path(page.file.src_uri)
    source = ROOT / uri.relative_to(CHECKOUT) if uri.parts[0] == CHECKOUT else DOCS / uri

    def on_site(link: re.Match[str]) -> str:
        # A broken link stays as it is, and MkDocs reports it.
        target = resolve(source, link[0])
        return os.path.relpath(uri_of(target), uri.parent) if target else link[0]

    return LINK.sub(on_site, markdown) if source.exists() else markdown


def resolve(page: Path, link: str) -> Path | None:
    path = (page.parent / link).resolve()
    return path if path.exists() and path.is_relative_to(ROOT) else None


def linked_from(path: Path) -> list[Path]:
    links = LINK.findall(path.read_text()) if path.suffix == ".md" and path.exists() else []
    return [target for link in links if (target := resolve(path, link))]


def uri_of(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str((path / "index.md" if path.is_dir() else path).relative_to(DOCS))
    uri = f"{CHECKOUT}/{path.relative_to(ROOT)}"
    return uri if path.suffix in (".md", *IMAGES) else f"{uri}.md"


def as_markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    if path.is_dir():
        text, language = "\n".join(sorted(child.name for child in path.iterdir())), "text"
    else:
        text, language = path.read_text(), {".h": "cpp"}.get(path.suffix, path.suffix[1:])
    title = f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT)}`"
    return f"{title}\n\n````{language}\n{text}\n````"


def navigation(folder: Path) -> Navigation:
    index = folder / "index.md"
    pages = [index, *linked_from(index), *sorted(folder.rglob("*.md"))]
    children = dict.fromkeys(
        folder / page.relative_to(folder).parts[0]
        for page in pages
        if page.suffix == ".md" and page.exists() and page.is_relative_to(folder)
    )
    return [
        {title_of(child): navigation(child)} if child.is_dir() else uri_of(child)
        for child in children
    ]


def title_of(folder: Path) -> str:
    index = folder / "index.md"
    if not index.exists():
        return folder.name.capitalize()
    return index.read_text().partition("\n")[0].removeprefix("# ")
