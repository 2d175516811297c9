"""Chains of small systems over shared rows, as layers and image filters are, for fusion to work on."""

from typing import NamedTuple

from fuzz.draft import Written


class _Array(NamedTuple):
    name: str
    rows: int
    """How many fewer than M."""
    columns: int


class _Pipeline:
    def __init__(self, random):
        self._random, self._inputs, self._declared = random, 0, set()
        self.batch = random.choice([0, 0, 2, 3])
        self.blocks, self.arrays = [], []
        self.arrays.append(self._input(0, random.choice([3, 8, 17, 40])))

    def _input(self, rows, columns):
        self._inputs += 1
        return _Array(f"X{self._inputs}", rows, columns)

    def _recent(self):
        return self._random.choice([*self.arrays[-2:], *self.arrays[-1:] * 4])

    def _like(self, array):
        fitting = [a for a in self.arrays if a.rows <= array.rows and a.columns in (1, array.columns)]
        return self._random.choice([*fitting, self._input(array.rows, array.columns)])

    def _shape(self, array):
        if array.name.startswith("W"):
            return f"[{array.columns}]" * 2
        return f"[{self.batch}]" * bool(self.batch) + f"[M-{array.rows}][{array.columns}]"

    def _add(self, rows, columns, reads, value, steps=None, where="", cell="[i][j]"):
        """`value` names the reads {0}, {1} and so on. With `steps` it is one step along k, from {so_far}."""
        result, b = _Array(f"T{len(self.blocks)}", rows, columns), "b," * bool(self.batch)
        own = f"{b}i,j{',k' * bool(steps)}"
        box = f"0 <= b < {self.batch}, " * bool(self.batch) + f"0 <= i < M-{rows}, 0 <= j < {columns}{where}"
        first, last, seed = steps or ("", "", "")
        points = f"(({own}) | {box}{f', {first} <= k <= {last}' * bool(steps)})"
        taps = [f"x{n}({own})" for n in range(len(reads))]
        lines = [f"system part{len(self.blocks)} {points} {{"]
        lines += [f"    y({own}) = {value.format(*taps, so_far=f'y({own}-1)')};", "}"]
        for tap, (array, subscripts) in zip(taps, reads, strict=True):
            is_new = not array.name.startswith("T") and array.name not in self._declared
            self._declared.add(array.name)
            header = array.name + self._shape(array) if is_new else ""
            batch = "[b]" * bool(b and not array.name.startswith("W"))
            lines += [f"input {header} region {points} : {tap} = {array.name}{batch}{subscripts};"]
        if steps:
            lines += [f"input (({own}) | {box}, k = {first} - 1) : y({own}) = {seed};"]
        face = f"(({own}) | {box}, k = {last})" if steps else f"region {points}"
        element = f"{result.name}{'[b]' * bool(b)}{cell}"
        lines += [f"output @{result.name}@ {result.name}{self._shape(result)} {face} : {element} = y({own});"]
        self.blocks.append("\n".join(lines))
        self.arrays.append(result)

    def elementwise(self):
        first = self._recent()
        second = self._like(first)
        value = self._random.choice(
            ["{0} + {1}", "{0} * 0.5 - {1}", "tanh({0}) * {1}", "{0} / (2 + {1} * {1})"]
        )
        cell = self._random.choice(["[i][j]"] * 5 + [f"[M-{first.rows + 1}-i][j]"])
        where = self._random.choice([""] * 4 + [", j <= i", f", 1 <= i < M-{first.rows + 1}"])
        reads = [(first, "[i][j]"), (second, "[i][0]" if second.columns == 1 else "[i][j]")]
        self._add(first.rows, first.columns, reads, value, where=where, cell=cell)

    def along_rows(self):
        source = self._recent()
        step, seed = self._random.choice([("{so_far} + 0.25 * {0}", "0"), ("max({so_far}, {0})", "-9")])
        self._add(source.rows, 1, [(source, "[i][k]")], step, (0, source.columns - 1, seed))
        reads = [(source, "[i][j]"), (self.arrays[-1], "[i][0]")]
        self._add(source.rows, source.columns, reads, self._random.choice(["{0} - {1}", "tanh({0} - {1})"]))

    def stencil(self):
        source, reach = self._recent(), self._random.randint(1, 2)
        if source.rows + reach > 6:
            return
        if self._random.random() < 0.3:
            self._add(
                source.rows + reach,
                source.columns,
                [(source, "[i+k][j]")],
                "{so_far} + 0.3 * {0}",
                (0, reach, 0),
            )
            return
        side = int(source.columns > 1 and self._random.random() < 0.5)
        reads = [(source, f"[i+{down}][j+{right}]") for down, right in ((0, 0), (reach, 0), (1, side))]
        self._add(source.rows + reach, source.columns - side, reads, "({0} + {1} - {2}) / 3")

    def product(self):
        source, columns = self._recent(), self._random.choice([2, 9, 16, 33])
        weights = _Array(f"W{len(self.blocks)}", 0, max(columns, source.columns))
        reads = [(source, "[i][k]"), (weights, self._random.choice(["[k][j]", "[j][k]"]))]
        self._add(source.rows, columns, reads, "{so_far} + 0.25 * {0} * {1}", (0, source.columns - 1, 0))

    def down_columns(self):
        source = self._recent()
        last = self._random.choice(["i", f"M-{source.rows + 1}"])
        reads = [(source, "[k][j]"), (source, "[i][j]")]
        self._add(source.rows, source.columns, reads, "{so_far} + 0.1 * {0} * {1}", (0, last, 0))


def pipeline_case(random):
    pipeline, size = _Pipeline(random), random.choice([9, 12, 23, 40])
    kinds = [*[pipeline.elementwise, pipeline.stencil] * 2, pipeline.along_rows, pipeline.product]
    while len(pipeline.blocks) < random.randint(2, 6):
        random.choice([*kinds, *kinds, pipeline.down_columns])()
    text = "\n".join([f"type {random.choice(['f32', 'f32', 'f64'])};", f"M = {size};", *pipeline.blocks, ""])
    for array in pipeline.arrays[1:]:
        is_result = array == pipeline.arrays[-1] or random.random() < 0.15
        text = text.replace(f"@{array.name}@", "" if is_result else "internal")
    is_symbolic = random.random() < 0.3
    return Written(text, sizes={"M": size} if is_symbolic else {}, is_smooth=True)
