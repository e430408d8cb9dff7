"""Times `gradatim tokenize` on texts that are one long word, at two sizes.

To a tokenizer with no pre-tokenizer, such as Gemma's, a text of short words is one too.

Once loading is taken off, linear time gives a ratio of 10, and quadratic time one of 100.
"""

import argparse
import random
import resource
import string
import subprocess
from collections.abc import Callable

SIZES = (100_000, 1_000_000)


def drawn_from(alphabet: str) -> Callable[[int], str]:
    width = len(alphabet[0].encode())
    return lambda size: "".join(random.Random(0).choices(alphabet, k=size // width))


# Each makes a text of about that many bytes.
TEXTS: dict[str, Callable[[int], str]] = {
    "short words": drawn_from("etaoin "),
    "letters": drawn_from(string.ascii_letters),
    "digits": drawn_from(string.digits),
    "CJK": drawn_from("".join(map(chr, range(0x4E00, 0x5E00)))),
    "one letter": drawn_from("a"),
    "punctuation": drawn_from(string.punctuation),
    "combining marks": drawn_from("\u0301\u0323\u0327"),
    "spaces": drawn_from(" "),
    "spaces, then a letter": lambda size: " " * size + "a",
    "spaces and line ends": drawn_from(" \t\n"),
}


def seconds(model: str, text: str) -> float:
    """Processor time, at the least of five runs."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def once() -> float:
        before = used()
        command = ["gradatim", "tokenize", f"model.name={model}"]
        subprocess.run(command, input=text.encode(), stdout=subprocess.DEVNULL, check=True)
        return used() - before

    return min(once() for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name, or a folder with tokenizer.json")
    model = parser.parse_args().model
    print(f"Milliseconds, of which loading the tokenizer takes {1e3 * seconds(model, ''):.0f}\n")
    print("| Text | 0.1 MB | 1 MB |\n|---|---|---|")
    for name, make in TEXTS.items():
        small, large = (1e3 * seconds(model, make(size)) for size in SIZES)
        print(f"| {name} | {small:.0f} | {large:.0f} |", flush=True)


if __name__ == "__main__":
    main()
