"""Layers of networks in the short form, at sizes around those of Trainium's tiles, for it to fuse on chip."""

from fuzz.draft import Written


class _Network:
    """Each layer reads a recent matrix of `rows` rows, perhaps one for each `b`, and defines another."""

    def __init__(self, random):
        self._random, self._count = random, 0
        self.rows, self.batch = random.choice([1, 5, 33, 64, 129, 150, 600]), random.choice([0, 0, 2, 3])
        self.inputs, self.tensors, self.definitions = [], {}, []
        self.matrices = [self._matrix(self._width())]

    def _width(self):
        return self._random.choice([1, 7, 16] + [40, 130] * (self.rows < 200) + [300, 700] * (self.rows < 40))

    def _name(self, letter):
        self._count += 1
        return f"{letter}{self._count}"

    def _laid_out(self, letter, axes, declare, fill=""):
        """A tensor with its axes in any order, as a function from their indices to an access."""
        name, order = self._name(letter), [axis for axis, extent in axes.items() if extent]
        if self._random.random() < 0.25:
            self._random.shuffle(order)
        declare(name, name + "".join(f"[{axes[axis]}]" for axis in order) + fill)
        return lambda **at: name + "".join(f"[{at.get(axis, axis)}]" for axis in order)

    def _input(self, **axes):
        return self._laid_out("X", axes, lambda name, text: self.inputs.append(text))

    def _local(self, fill="", **axes):
        return self._laid_out("T", {"b": self.batch, "i": self.rows, **axes}, self.tensors.__setitem__, fill)

    def _matrix(self, width):
        return self._input(b=self.batch, i=self.rows, j=width), width

    def _define(self, value, width=0, where=""):
        result = self._local(j=width)
        self.definitions.append(f"{result()} = {value}{where};")
        return result

    def _layer(self, value, width):
        self.matrices.append((self._define(value, width), width))

    def _recent(self):
        return self._random.choice([*self.matrices[-2:], *self.matrices[-1:] * 4])

    def elementwise(self):
        x, width = self._recent()
        others = [m for m, n in self.matrices if n == width] + [
            self._input(j=width),
            self._input(i=self.rows),
        ]
        left = self._random.choice([x(), x(), x(), x(j=f"{width - 1}-j"), x(i=f"{self.rows - 1}-i")])
        formula = self._random.choice(["{} + {}", "tanh({}) * {}", "{0} * sigmoid({0}) - {1}", "max({}, {})"])
        self._layer(formula.format(left, self._random.choice(others)()), width)

    def norm(self):
        x, width = self._recent()
        centred = x
        if self._random.random() < 0.5:
            mean = self._define(f"sum(k : {x(j='k')}) / {width}")
            centred = self._define(f"{x()} - {mean()}", width)
        scale = self._define(f"rsqrt(sum(k : {centred(j='k')} * {centred(j='k')}) / {width} + 0.5)")
        self._layer(f"{centred()} * {scale()} * {self._input(j=width)()}", width)

    def batch_norm(self):
        x, width = self._recent()
        mean, spread = (self._laid_out("T", {"j": width}, self.tensors.__setitem__) for _ in range(2))
        over, count = "b, i" if self.batch else "i", self.rows * (self.batch or 1)
        self.definitions += [
            f"{mean()} = sum({over} : {x()}) / {count};",
            f"{spread()} = sum({over} : ({x()} - {mean()}) * ({x()} - {mean()})) / {count};",
        ]
        self._layer(f"({x()} - {mean()}) * rsqrt({spread()} + 0.5)", width)

    def softmax(self):
        x, width = self._recent()
        peak = self._define(f"max(k : {x(j='k')})")
        powers = self._define(f"exp({x()} - {peak()})", width)
        total = self._define(f"sum(k : {powers(j='k')})")
        self._layer(f"4 * {powers()} / {total()}", width)

    def _product(self, x, depth, width, batch=0):
        weights = self._input(b=batch, k=depth, j=width)
        return f"sum(k : {x(j='k')} * {weights()}) * {depth**-0.5:.3f}"

    def linear(self):
        (x, depth), width = self._recent(), self._width()
        value = self._product(x, depth, width)
        if self._random.random() < 0.4:
            value = f"tanh({value}) * {self._product(x, depth, width)}"
        self._layer(value, width)

    def attention(self):
        (x, depth), keys, width = self._recent(), self._width(), self._random.choice([1, 9, 32])
        reach = self._random.choice([1, 20, 140])
        causal = ["{} <= i", f"{{}} <= i + {reach}"]
        seen = self._random.choice(["", "", *causal, *[f"i - {reach} <= {{}} <= i"] * (keys >= self.rows)])
        where, among = (
            (f" where {seen.format('j')}", f" | 0 <= k < {keys}, {seen.format('k')}") if seen else ("", "")
        )
        score = self._product(x, depth, keys, self.batch)
        score = self._random.choice(
            [score, score, f"{score} + {self._input(j=keys)()}", f"3 * tanh({score})"]
        )
        if seen in causal and self._random.random() < 0.4:
            score, where, among = (
                f"select({seen.format('j')}, {score}, {self._random.choice(['-inf', -99])})",
                "",
                "",
            )
        scores = self._define(score, keys, where)
        peak = self._define(f"max(k{among} : {scores(j='k')})")
        powers = self._define(f"exp({scores()} - {peak()})", keys, where)
        total = self._define(f"sum(k{among} : {powers(j='k')})")()
        values = self._input(b=self.batch, k=keys, j=width)
        if self._random.random() < 0.5:
            powers, total = self._define(f"{powers()} / {total}", keys, where), "1"
        self._layer(f"sum(k{among} : {powers(j='k')} * {values()}) / {total}", width)

    def scan(self):
        x, width = self._recent()
        gate = self._define(f"sigmoid({self._matrix(width)[0]()})", width)
        states = self._random.choice([0, 0, 3])
        before = self._random.choice([{"j": "j-1"}, {"j": "j-1"}, {"j": "j+1"}, {"i": "i-1"}])
        state = self._local(f" fill {self._random.choice([0, 1])}", n=states, j=width)
        given = f"{x()} * {self._input(n=states, j=width)()}"
        self.definitions.append(f"{state()} = {gate()} * {state(**before)} + (1 - {gate()}) * {given};")
        read_out = f"sum(n : {state()} * {self._input(n=states, j=width)()}) / 2" if states else state()
        self._layer(f"{read_out} + {x()} / 2", width)


def layer_case(random):
    network = _Network(random)
    kinds = [
        network.elementwise,
        network.norm,
        network.softmax,
        network.linear,
        network.attention,
        network.scan,
    ]
    for _ in range(random.choice([1, 2, 2, 3])):
        random.choice([*kinds, *kinds, network.attention, network.batch_norm])()
    results = [matrix().split("[")[0] for matrix, _ in network.matrices[1:]]
    read = " ".join(definition.split(" = ", 1)[1] for definition in network.definitions)
    outputs = {name for name in results if f"{name}[" not in read or random.random() < 0.2}
    lines = [f"type {random.choice(['f32', 'f32', 'bf16'])};"]
    lines += [f"input {text};" for text in network.inputs if text.split("[")[0] + "[" in read]
    lines += [f"{'output' if name in outputs else 'local'} {text};" for name, text in network.tensors.items()]
    return Written("\n".join([*lines, *network.definitions, ""]))
