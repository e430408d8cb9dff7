"""Checks that a merged chat model gives the same greedy text in llama.cpp as in Gradatim.

It takes the steps of docs/fine-tuning/deploy.md, and needs the Python packages gguf and
sentencepiece.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

TOKENS = 48
# Those for the tutorial's adapter, and one that it was not trained for.
PROMPTS = [
    "Remind me to invite Greta on Friday at 4pm.",
    "Don't let me forget to water the roses, 9am Monday.",
    "Tell me about the sea.",
]


def output_of(*command: str | Path) -> str:
    process = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if process.returncode != 0:
        sys.exit(f"{process.stderr}\n{command[0]} failed with status {process.returncode}")
    return process.stdout.strip()


def text_in_gradatim(model: str | Path, prompt: str) -> str:
    keys = [f"model.name={model}", f"prompt={prompt}", "temperature=0", f"tokens={TOKENS}"]
    return output_of("gradatim", "generate", *keys)


def text_in_llama_cpp(programs: Path, gguf: Path, prompt: str) -> str:
    chat = ["--jinja", "--single-turn", "--no-display-prompt", "--prompt", prompt]
    greedy = ["--temp", "0", "--predict", str(TOKENS)]
    text = output_of(programs / "llama-completion", "--model", gguf, *chat, *greedy)
    return text.removesuffix("[end of text]").strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", help="such as the tutorial's run/model")
    parser.add_argument(
        "programs", type=Path, help="the folder with llama-completion and convert_hf_to_gguf.py"
    )
    parser.add_argument("--dtype", choices=["base", "f32"], default="base")
    parser.add_argument("--prompt", action="append", help="may be repeated")
    options = parser.parse_args()

    differences = 0
    with tempfile.TemporaryDirectory() as folder:
        merged, gguf = Path(folder, "merged"), Path(folder, "model.gguf")
        output_of("gradatim", "merge", options.adapter, merged, "--dtype", options.dtype)
        converter = options.programs / "convert_hf_to_gguf.py"
        outtype = "f32" if options.dtype == "f32" else "auto"
        output_of(sys.executable, converter, merged, "--outfile", gguf, "--outtype", outtype)
        for prompt in options.prompt or PROMPTS:
            ours = text_in_gradatim(merged, prompt)
            theirs = text_in_llama_cpp(options.programs, gguf, prompt)
            print(f"{prompt}\n  Gradatim:  {ours!r}\n  llama.cpp: {theirs!r}")
            differences += ours != theirs
    print(f"{differences} of the texts differ" if differences else "The texts are the same")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
