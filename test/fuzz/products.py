"""Random dense kernels in the short form: products of any shape and layout, convolutions, and chains."""

from fuzz.draft import Written

_SIZES = (1, 2, 3, 5, 8, 13, 16, 17, 24, 35)
_TRIANGLES = ("{0} <= {1}", "{0} < {1}", "{0} >= {1}", "{1} - 3 <= {0} <= {1} + 2")


class _Kernel:
    def __init__(self, random):
        self.random, self.lines, self._layouts, self._count = random, [], {}, 0
        self.sizes = {name: random.choice(_SIZES) for name in "IJK"} | {"B": random.choice([1, 2, 3])}

    def tensor(self, kind, indices, suffix=""):
        """A new tensor over `indices`, in some order of them. Gives its element."""
        self._count += 1
        order = self.random.sample(indices, len(indices)) if self.random.random() < 0.35 else indices
        self.lines.append(f"{kind} T{self._count}{''.join(f'[{i.upper()}]' for i in order)}{suffix};")
        return f"T{self._count}{''.join(f'[{i}]' for i in order)}"

    def intermediate(self, indices):
        return self.tensor(self.random.choice(["local", "local", "output"]), indices)

    def reduction(self, axis, indices, left, right):
        random = self.random
        bound = random.choice(_TRIANGLES).format(axis, random.choice(indices)) if indices else ""
        bound = f" | 0 <= {axis} < {axis.upper()}, {bound}" * (bool(bound) and random.random() < 0.25)
        if not bound and random.random() < 0.2:
            return f"{random.choice(['min', 'max'])}({axis} : {left} + {right})"
        return f"sum({axis}{bound} : {left} * {right})"

    def assign(self, element, indices, value):
        random = self.random
        if random.random() < 0.4:
            other = self.tensor("input", random.sample(indices, random.randint(0, len(indices))))
            value = random.choice([f"2 * {value} + {other}", f"max({other}, {value})", f"{other} - {value}"])
        if len(indices) > 1 and random.random() < 0.2:
            where = random.choice(_TRIANGLES).format(*random.sample(indices, 2))
            self.lines += [f"{element} = {value} where {where};", f"{element} = 1 otherwise;"]
        else:
            self.lines.append(f"{element} = {value};")

    def products(self):
        """Each contracts one index of the last result, and brings in the one that it lacks."""
        random, batch = self.random, ["b"] * (self.random.random() < 0.3)
        row, axis, column = "ikj"
        left = self.tensor("input", [*batch, row, axis])
        for remaining in reversed(range(random.choice([1, 1, 2]))):
            right = self.tensor("input", [*batch * random.randint(0, 1), axis, column])
            indices = [*batch, row, column]
            result = self.intermediate(indices) if remaining else self.tensor("output", indices)
            self.assign(result, indices, self.reduction(axis, [row, column], left, right))
            left, axis, column = result, column, axis

    def passes_over_a_matrix(self):
        """Products with vectors, along the rows and down the columns, which may share one pass."""
        random, matrix = self.random, self.tensor("input", ["i", "j"])
        if random.random() < 0.3:
            matrix, given = self.intermediate(["i", "j"]), matrix
            self.assign(matrix, ["i", "j"], f"{given} + {self.tensor('input', ['i'])}")
        vectors = {}
        for remaining in reversed(range(random.choice([2, 2, 3]))):
            kept, axis = random.sample("ij", 2)
            vector = (random.random() < 0.7 and vectors.get(axis)) or self.tensor("input", [axis])
            vectors[kept] = self.intermediate([kept]) if remaining else self.tensor("output", [kept])
            self.assign(vectors[kept], [kept], self.reduction(axis, [kept], matrix, vector))

    def convolution(self):
        random = self.random
        stride, taps, shift = random.randint(1, 3), random.randint(1, 5), random.randint(0, 2)
        self.sizes["K"] = min(self.sizes["K"], 8)
        self.lines.append(f"input X[B][K][J] fill 0, W[I][K][{taps}] fill 0;")
        term = random.choice(
            [
                f"k, r : X[b][k][{stride}*j+{random.randint(1, 2)}*r-{shift}] * W[i][k][r]",
                f"k, r | 0 <= r < J : X[b][k][r] * W[i][k][j-{stride}*r+{shift}]",
                f"k, r | 0 <= r < J, 0 <= j-{stride}*r < {taps} : X[b][k][r] * W[i][k][j-{stride}*r]",
            ]
        )
        term = term.replace("k, r :", f"k, r | 0 <= r < {taps} :")
        self.assign(self.tensor("output", list("bij")), list("bij"), f"sum({term})")

    def histogram(self):
        random, batch = self.random, ["b"] * self.random.randint(0, 1)
        key, weight = self.tensor("input i32", [*batch, "k"]), self.tensor("input", ["k", "j"])
        value = f"sum(k : select({key} == i, {weight}, 0))"
        if random.random() < 0.3:
            value += f" + sum(k : select(i == {key} + 1, 2, 0))"
        self.assign(self.tensor("output", [*batch, "i", "j"]), [*batch, "i", "j"], value)


def product_case(random):
    kernel = _Kernel(random)
    random.choice(
        [*[kernel.products, kernel.passes_over_a_matrix, kernel.convolution] * 2, kernel.histogram]
    )()
    body = "\n".join(kernel.lines)
    sizes = {name: size for name, size in kernel.sizes.items() if f"[{name}]" in body}
    header = f"type {random.choice(['f32', 'f32', 'f64', 'i32'])};"
    header += "".join(f" {name} = {size};" for name, size in sizes.items())
    symbolic = {name: size for name, size in sizes.items() if random.random() < 0.2}
    return Written(f"{header}\n{body}", True, symbolic)
