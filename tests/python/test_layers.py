"""The layers of docs/internals/architecture.md depend on each other one way."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Every folder of src/ that holds code, in order, with the public headers that it implements.
FOLDERS = {
    "base": ["base", "device"],
    "distributed": [],
    "ir": [],
    "tensor": [
        "accuracy",
        "invocation",
        "linalg_types",
        "module_support",
        "ops",
        "scope",
        "sharding",
        "spatial",
        "sorting",
        "state",
        "tensor",
        "tree",
    ],
    "autodiff": ["autodiff", "checkpoint"],
    "passes/core": [],
    "passes/simplify": [],
    "passes/composites": [],
    "passes/memory": [],
    "passes/scan": [],
    "passes/sharding": [],
    "passes/fusion": [],
    "passes/layers": [],
    "passes": [],
    "lowering": [],
    "codegen": [],
    "backends": [],
    "backends/cpu/runtime": [],
    "backends/cpu/codegen": [],
    "backends/cpu/passes": [],
    "backends/cpu": [],
    "backends/cuda/cudnn": [],
    "backends/cuda/runtime": [],
    "backends/cuda/codegen": [],
    "backends/cuda/passes": [],
    "backends/cuda": [],
    "export": ["signature"],
    "compile/trace": [
        "compile",
        "compiler",
        "export",
        "linalg",
        "profile",
        "pure",
        "ranks",
        "scan",
    ],
    "compile/plan": [],
    "compile/run": [],
    "compile/exported": [],
    "compile/report": [],
    "compile": [],
    "formulas": [
        "arrays",
        "counting",
        "cumulative",
        "distances",
        "grouped_matmul",
        "losses",
        "sampling",
        "special",
        "trigonometry",
    ],
    "c_api": ["c_api"],
    "nn": [
        "ema",
        "lora",
        "models",
        "module",
        "multihead_attention",
        "nn",
        "optimizers",
        "recurrent",
        "schedules",
        "sequential",
    ],
    "weights": ["gradatim", "weights"],
    "hub": ["tokenizer"],
    "data": [],
    "generate": ["hub"],
    "trainer/config": [],
    "trainer/checkpoint": [],
    "trainer/report": [],
    "trainer/xla": [],
    "trainer/loop": [],
    "cli": [],
    "python": [],
}
# These are private parts of the folder around them.
PARTS = {"hub/jinja": "hub", "hub/tokenizer": "hub"}
# It chooses among the back ends, and so comes after them all.
REGISTRY = "backends/devices.cpp"

RANK = {folder: rank for rank, folder in enumerate(FOLDERS)}
OWNER = {header: folder for folder, headers in FOLDERS.items() for header in headers}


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


def folder_of(path):
    """The folder of one of our files, or None for anyone else's."""
    if path.startswith("gradatim/"):
        return OWNER[re.split(r"[./]", path)[1]]
    folder = path.rpartition("/")[0]
    return PARTS.get(folder, folder if folder in FOLDERS else None)


def users_of(pattern):
    """The files of src/ that include a header that matches."""
    return {file for file, header in includes("src") if re.match(pattern, header)}


def outside(files, *prefixes):
    assert files
    return sorted(file for file in files if not file.startswith(prefixes))


def is_public_or_standard(header):
    return header.startswith("gradatim/") or re.fullmatch(r"[a-z_]+|std(def|int)\.h", header)


def test_every_source_folder_is_listed():
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".cpp", ".h")]
    folders = {path.parent.relative_to(ROOT / "src").as_posix() for path in sources}
    assert folders == {*FOLDERS, *PARTS}


def test_a_folder_includes_only_itself_and_earlier_folders():
    assert [
        (file, header)
        for file, header in includes("src") + includes("include")
        if file != REGISTRY
        and (".." in header or RANK.get(folder_of(header), 0) > RANK[folder_of(file)])
    ] == []


def test_a_back_end_is_reached_only_through_the_seam():
    assert outside(users_of("backends/cpu/"), "backends/cpu/") == [REGISTRY]
    assert outside(users_of("backends/cuda/"), "backends/cuda/") == [REGISTRY]
    assert outside(users_of("backends/"), "backends/", "compile/", "c_api/", "python/") == []


def test_a_device_s_libraries_stay_in_its_back_end():
    assert outside(users_of("oneapi/|dnnl"), "backends/cpu/runtime/") == []
    nvidia = users_of(r"cuda\.h|cublas|cudnn|nccl")
    assert outside(nvidia, "backends/cuda/runtime/", "backends/cuda/cudnn/") == []


def test_only_code_generators_include_llvm():
    generators = ("codegen/", "backends/cpu/codegen/", "backends/cuda/codegen/")
    assert outside(users_of("llvm/"), *generators) == []


def test_lowering_calls_no_pass_and_tensors_know_no_runtime():
    assert [file for file in users_of("passes/") if file.startswith("lowering/")] == []
    assert [file for file in users_of("distributed/") if file.startswith("tensor/")] == []


def test_nn_uses_the_public_api_alone():
    assert [
        (file, header)
        for file, header in includes("src/nn")
        if not is_public_or_standard(header) and folder_of(header) != "nn"
    ] == []


def test_public_headers_include_nothing_private_or_third_party():
    assert [pair for pair in includes("include") if not is_public_or_standard(pair[1])] == []
