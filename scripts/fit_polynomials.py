"""Prints the coefficients of vector_math.cpp and device_math.cpp, lowest degree first."""

import struct
from collections.abc import Callable

from mpmath import mp  # type: ignore[import-untyped]

Function = Callable[[mp.mpf], mp.mpf]

NODES = 200


def fit(
    name: str, f: Function, weight: Function, interval: tuple[float, float], terms: int
) -> None:
    """Weighted least squares at Chebyshev nodes, which comes close to the least worst error.

    Each coefficient is rounded before the higher ones are fitted, so that they make up for it.
    """
    low, high = interval
    xs = [low + (high - low) * mp.sinpi((i + 0.5) / (2 * NODES)) ** 2 for i in range(NODES)]
    weights = [weight(x) for x in xs]
    errors = [f(x) * w for x, w in zip(xs, weights, strict=True)]
    coefficients = []
    for degree in range(terms):
        rows = [[w * x**k for k in range(degree, terms)] for x, w in zip(xs, weights, strict=True)]
        value = float(mp.lu_solve(mp.matrix(rows), mp.matrix(errors))[0])
        if name.endswith("32"):
            (value,) = struct.unpack("f", struct.pack("f", value))
        coefficients.append(f"{value:.9g}" if name.endswith("32") else repr(value))
        errors = [error - value * row[0] for error, row in zip(errors, rows, strict=True)]
    print(f"// Error {float(max(map(abs, errors))):.1e}.")
    print(f"constexpr std::array {name} = {{{', '.join(coefficients)}}};")


def print_turns_per_radian(count: int) -> None:
    with mp.workprec(64 * (count + 1)):
        words = [int(mp.ldexp(1 / (2 * mp.pi), 64 * i)) % 2**64 for i in range(count)]
    print("// The bits of 1 / (2 pi):", ", ".join(f"{word:#018x}" for word in words))


def fit_vector_math() -> None:
    for name, terms in (("kExp32", 5), ("kExp64", 11)):
        fit(name, lambda r: (mp.expm1(r) - r) / r**2, abs, (-0.347, 0.347), terms)
    for name, terms in (("kLog32", 3), ("kLog64", 7)):
        fit(name, lambda z: (2 * mp.atanh(z**0.5) / z**0.5 - 2) / z, abs, (0, 0.0295), terms)
    for name, terms in (("kAtan32", 5), ("kAtan64", 13)):
        fit(name, lambda z: (mp.atan(z**0.5) / z**0.5 - 1) / z, abs, (0, 0.25), terms)
    fit("kSin", lambda z: mp.sinc(z**0.5), lambda _: 1, (0, 2.468), 6)
    fit("kErfNear32", lambda z: mp.erf(z**0.5) / z**0.5 - 1, lambda _: 1, (0, 1), 7)
    fit("kErfFar32", lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), (0, 3), 7)
    print_turns_per_radian(5)


def fit_device_math() -> None:
    def log_tail(z: mp.mpf) -> mp.mpf:
        return (2 * mp.atanh(z**0.5) / z**0.5 - 2 - 2 * z / 3) / z**2

    def exp_tail(r: mp.mpf) -> mp.mpf:
        return (mp.expm1(r) - r - r**2 / 2) / r**3

    fit("kSinTail", lambda z: (mp.sinc(z**0.5) - 1) / z, abs, (0, 0.617), 6)
    fit("kCosTail", lambda z: (mp.cos(z**0.5) - 1 + z / 2) / z**2, lambda z: z**2, (0, 0.617), 6)
    fit("kErfNear", lambda z: mp.erf(z**0.5) / z**0.5 - 1, lambda _: 1, (0, 1), 13)
    fit("kErfFar", lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), (0, 5), 17)
    fit("kLogTail", log_tail, lambda z: z**2, (0, 0.0295), 8)
    fit("kExpTail", exp_tail, lambda r: abs(r) ** 3, (-0.347, 0.347), 10)
    print_turns_per_radian(20)


def main() -> None:
    mp.dps = 80
    print("// src/codegen/vector_math.cpp")
    fit_vector_math()
    print("// src/backends/cuda/codegen/device_math.cpp")
    fit_device_math()


if __name__ == "__main__":
    main()
