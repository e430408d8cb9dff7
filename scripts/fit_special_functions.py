"""Prints the coefficients of the special functions in src/formulas, lowest degree first."""

from collections.abc import Callable

from mpmath import mp  # type: ignore[import-untyped]


def interpolate(
    name: str, f: Callable[[mp.mpf], mp.mpf], interval: tuple[float, float], terms: int
) -> None:
    """At Chebyshev nodes, in powers of the distance from the middle of the interval."""
    low, high = interval
    middle = (mp.mpf(low) + high) / 2
    found, error = mp.chebyfit(lambda t: f(middle + t), [low - middle, high - middle], terms, True)
    coefficients = ", ".join(repr(float(value)) for value in reversed(found))
    print(f"// Error {float(error):.1e}.")
    print(f"constexpr std::array {name} = {{{coefficients}}};")


def main() -> None:
    mp.dps = 80

    def scaled_erfcx(u: mp.mpf) -> mp.mpf:
        if u >= 1:
            return 2 / mp.sqrt(mp.pi)
        x = 4 * (1 + u) / (1 - u)
        return (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x)

    def erfinv_ratio(w: mp.mpf) -> mp.mpf:
        """erfinv(x) / x, where w is -log(1 - x^2)."""
        if w <= 0:
            return mp.sqrt(mp.pi) / 2
        x = mp.sqrt(-mp.expm1(-w))
        log_rest = -w - mp.log1p(x)
        return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_rest, mp.sqrt(w)) / x

    def erfinv_tail(v: mp.mpf) -> mp.mpf:
        return erfinv_ratio(mp.exp(v)) / mp.exp(v / 2)

    def log_gamma_ratio(t: mp.mpf) -> mp.mpf:
        return mp.loggamma(2 + t) / t if abs(t) > 1e-30 else 1 - mp.euler

    interpolate("kLogGamma", log_gamma_ratio, (-0.5, 0.5), 19)
    interpolate("kSinPi", lambda z: mp.pi * mp.sincpi(mp.sqrt(abs(z))), (0, 0.25), 9)
    interpolate("kErfcx", scaled_erfcx, (-1, 1), 25)
    interpolate("kErfinvNear", erfinv_ratio, (0, 6), 25)
    interpolate("kErfinvFar", erfinv_tail, (1.75, 3.75), 29)
    interpolate("kErfinvFarthest", erfinv_tail, (3.75, 6.75), 18)


if __name__ == "__main__":
    main()
