"""The names of `STENCILS`, for `--help`, which would otherwise wait for NumPy."""

NAMES = (
    *("1d2", "1d4", "2d4", "2d9", "2d9-wide", "2d5-asym", "3d27"),
    *("heat", "life", "masked-diffusion"),
)
