"""A chart of how many times as fast as the fastest peer each workload runs."""

import math
from html import escape

ROW, LEFT, WIDTH, TOP = 26, 130, 420, 30
# They read on a light page and on a dark one.
INK, BAR = "#808890", "#3b82c4"


def speedup_chart(speedups: dict[str, float]) -> str:
    """The axis is logarithmic, and bars start at 1, so that a loss points the other way."""
    powers = range(
        min(0, math.floor(math.log2(min(speedups.values())))),
        max(1, math.ceil(math.log2(max(speedups.values())))) + 1,
    )
    bottom = TOP + ROW * len(speedups)

    def x_of(speedup: float) -> float:
        return LEFT + WIDTH * (math.log2(speedup) - powers[0]) / (len(powers) - 1)

    def text(x: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(LEFT, 16, "start", "Times as fast as the fastest peer")]
    for power in powers:
        x = x_of(2**power)
        parts.append(f'<path d="M{x:.0f} {TOP}V{bottom}" stroke="{INK}" opacity="0.3"/>')
        parts.append(text(x, bottom + 16, "middle", f"{2**power:g}"))
    for row, (name, speedup) in enumerate(speedups.items()):
        y, (start, end) = TOP + ROW * row, sorted([x_of(1), x_of(speedup)])
        parts.append(
            f'<path d="M{start:.0f} {y + 13}H{end:.0f}" stroke="{BAR}" stroke-width="16"/>'
        )
        parts += [
            text(LEFT - 8, y + 17, "end", name),
            text(end + 6, y + 17, "start", f"{speedup:.2f}"),
        ]
    size = f'width="{LEFT + WIDTH + 50}" height="{bottom + 24}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"]
    )
