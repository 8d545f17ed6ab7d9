"""Random programs, as text, with their arguments.

Conditions look only at constants and integers, so that rounding can't send a cell another way.
"""

import numpy as np

STEPS = 7


class RandomProgram:
    def __init__(self, seed, statements=6, is_large=False):
        self._rng = rng = np.random.default_rng(seed)
        ndim = int(rng.choice([1, 2, 2, 2, 3]))
        small, large = ((30, 90), (9, 45), (7, 14)), ((300_000, 600_000), (500, 900), (60, 110))
        sizes = (large if is_large else small)[ndim - 1]
        self.grid = grid = tuple(rng.integers(*sizes, ndim).tolist())
        staggered = tuple(size + int(rng.integers(-1, 2)) for size in grid)
        self._has_components_first = bool(rng.integers(2))
        self._shapes = {"a": grid, "b": grid, "c": staggered}
        self._reduces = rng.random() < 0.5
        real = rng.choice(["float64", "float64", "float32"])
        self.args = [
            *(rng.random(shape).astype(real) for shape in self._shapes.values()),
            rng.random((3, *grid) if self._has_components_first else (*grid, 3)).astype(real),
            0.5,
            rng.random(grid) > 0.5,
            rng.random((2 * STEPS, grid[-1])).astype(real),
            np.zeros((STEPS, 4), real),
        ]
        lines = [self._statement(number) for number in range(statements)]
        ending = self._pick(
            "pass", "return b, a", f"return {self._value(grid)}.copy(), a, c, q, t + 0.25"
        )
        body = "".join(f"    {line}\n" for line in [*lines, ending])
        self.text = f"def program(a, b, c, q, t, mask, table, history, *, step):\n{body}"
        names = {"np": np, "__name__": "random_program"}
        exec(self.text, names)
        self.function = names["program"]

    def chunks(self):
        return tuple(int(self._rng.integers(size // 3 + 1, size + 1)) for size in self.grid)

    def _pick(self, *options):
        return options[self._rng.integers(len(options))]

    def _array(self):
        """One that can be assigned to, and its shape."""
        if self._rng.random() < 0.2:
            i = self._rng.integers(3)
            return f"q[{i}]" if self._has_components_first else f"q[..., {i}]", self.grid
        return self._pick(*self._shapes.items())

    def _slice(self, size, length):
        rng = self._rng
        step = self._pick(*[1] * 12, -1, *[2] * (2 * length <= size))
        room = size - (length - 1) * abs(step) - 1
        first = self._pick(min(int(rng.integers(3)), room), room - min(int(rng.integers(3)), room))
        first = int(rng.integers(room + 1)) if rng.random() < 0.05 else first
        if step < 0:
            return f"{first + length - 1}:{first - 1 if first else ''}:-1"
        return f"{first}:{first + (length - 1) * step + 1}:{step}"

    def _part(self, name, shape, lengths):
        return f"{name}[{', '.join(map(self._slice, shape, lengths))}]"

    def _lengths(self, shape):
        def length(size):
            options = *(size - n for n in (0, 0, 1, 2, 2, 4)), 1, min(size, 2), size // 2
            return max(self._pick(*options), 1)

        return tuple(map(length, shape))

    def _value(self, lengths, depth=2):
        """An expression of that shape, whose values stay near 1."""
        rng, axis = self._rng, int(self._rng.integers(len(lengths)))
        kind = rng.integers(12) if depth else 0
        if kind < 2:
            name, shape = self._array()
            widths = [(max(n - size, 0),) * 2 for n, size in zip(lengths, shape, strict=True)]
            if np.any(widths):
                name, shape = (
                    f"np.pad({name}, {widths}, 'edge')",
                    np.add(shape, np.sum(widths, 1)).tolist(),
                )
            return self._part(name, shape, lengths)
        first = self._value(lengths, depth - 1)
        if kind < 5:
            return f"(0.4 * {first} {self._pick('+', '-')} 0.6 * {self._value(lengths, depth - 1)})"
        if kind == 5:
            return f"np.roll({first}, {self._pick(1, -1, 2, -3)}, {axis})"
        if kind == 6:
            mode = self._pick("wrap", "edge", "reflect", "symmetric", "constant")
            shape = [size + 2 for size in lengths]
            return self._part(f"np.pad({first}, 1, {mode!r})", shape, lengths)
        if kind == 7 and all(np.less_equal(lengths, self.grid)):
            mask = self._part("mask", self.grid, lengths)
            return f"np.where({mask}, {first}, {self._value(lengths, depth - 1)})"
        if kind == 8:
            return f"({first} * {self._number()})"
        if kind == 9 and lengths[-1] <= self.grid[-1]:
            return f"(0.5 * ({first} + table[2 * step, :{lengths[-1]}]))"
        if kind == 10 and all(np.less_equal(lengths, self.grid)):
            total = f"q.{self._pick('mean', 'max')}(axis={0 if self._has_components_first else -1})"
            return self._part(total, self.grid, lengths)
        return f"np.sqrt(abs({first}) + 0.1)"

    def _number(self, reduces=None):
        if not (self._reduces if reduces is None else reduces) or self._rng.random() < 0.4:
            return self._pick("table[step, 2]", "(1 / (1 + t))", "(step % 2)", "0.7")
        name, shape = self._array()
        cell = ", ".join(str(self._rng.integers(size)) for size in shape)
        reduction = self._pick("mean", "max", "min")
        return self._pick(
            f"{name}[{cell}]", f"{self._value(self._lengths(shape), 1)}.{reduction}()"
        )

    def _statement(self, number):
        rng, (name, shape) = self._rng, self._array()
        lengths, kind = self._lengths(shape), rng.integers(12)
        if kind < 4:
            return f"{self._part(name, shape, lengths)} = {self._value(lengths)}"
        if kind < 6:
            target = self._part(name, shape, lengths)
            return f"{target} {self._pick('+=', '-=')} 0.1 * {self._value(lengths)}"
        if kind == 6:
            value = self._pick(self._part(name, shape, lengths), self._value(lengths) + ".copy()")
            self._shapes[f"made{number}"] = lengths
            return f"made{number} = {value}"
        if kind == 7 and min(shape) > 3:
            lead = ":, " * int(rng.integers(len(shape)))
            pairs = self._pick(((0, -2), (-1, 1)), ((0, 1), (-1, -2)), ((0, -1),))
            return "; ".join(f"{name}[{lead}{to}] = {name}[{lead}{source}]" for to, source in pairs)
        if kind == 8 and shape == self.grid:
            return f"{name}[mask] = " + self._pick(
                self._number(), f"0.5 * {self._value(shape)}[mask]"
            )
        cells = tuple(rng.integers(size, size=4).tolist() for size in shape)
        if kind == 9:
            return f"{name}[{cells}] {self._pick('=', '+=')} 0.2 * table[step, :4]"
        if kind == 10:
            return f"history[step] = {name}[{cells}]"
        return f"history[step, {rng.integers(4)}] = {self._number(reduces=True)}"
