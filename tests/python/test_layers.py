"""The layers of docs/architecture.md depend on each other one way."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

# In order, each with the public headers that it implements.
LAYERS = {
    "base": ["base"],
    "runtime": [],
    "ir": [],
    "tensor": ["invocation", "ops", "scope", "sharding", "state", "tensor", "tree"],
    "autodiff": ["autodiff", "checkpoint"],
    "passes": [],
    "codegen": [],
    "export": ["signature"],
    "compile": ["c_api", "compile", "compiler", "export", "profile", "pure", "ranks", "scan"],
    "nn": ["ema", "gradatim", "lora", "models", "module", "nn", "optimizers"],
    "hub": [],
    "trainer": [],
    "cli": [],
    "python": [],
}
RANK = {layer: rank for rank, layer in enumerate(LAYERS)}
OWNER = {header: layer for layer, headers in LAYERS.items() for header in headers}


def includes(folder):
    """Each (file, header) under the folder, both as an #include would spell them."""
    base = ROOT / Path(folder).parts[0]
    found = [
        (path.relative_to(base).as_posix(), header)
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".cpp", ".h")
        for header in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', path.read_text(), re.MULTILINE)
    ]
    assert found
    return found


def layer_of(path):
    """The layer of one of our files, or None for anyone else's."""
    folder, _, rest = path.partition("/")
    if folder == "gradatim":
        return OWNER[re.split(r"[./]", rest)[0]]
    return folder if rest and folder in LAYERS else None


def is_public_or_standard(header):
    return header.startswith("gradatim/") or re.fullmatch(r"[a-z_]+|std(def|int)\.h", header)


def test_every_source_folder_is_a_layer():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(LAYERS)


def test_a_layer_includes_only_itself_and_earlier_layers():
    assert [
        (file, header)
        for file, header in includes("src") + includes("include")
        if ".." in header or RANK.get(layer_of(header), 0) > RANK[layer_of(file)]
    ] == []


def test_only_codegen_includes_llvm():
    users = {layer_of(file) for file, header in includes("src") if header.startswith("llvm")}
    assert users == {"codegen"}


def test_nn_uses_the_public_api_alone():
    assert [
        (file, header)
        for file, header in includes("src/nn")
        if not is_public_or_standard(header) and layer_of(header) != "nn"
    ] == []


def test_public_headers_include_nothing_private_or_third_party():
    assert [pair for pair in includes("include") if not is_public_or_standard(pair[1])] == []
