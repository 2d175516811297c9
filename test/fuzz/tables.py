"""Random tables in the short form: alignments by neighbours, and intervals that reduce over their splits."""

from fuzz.draft import Written

_SIZES = (1, 2, 3, 7, 16, 19, 33, 41)


def table_case(random):
    element = random.choice(["i32", "i32", "f32", "f64"])
    sizes = {"M": random.choice(_SIZES), "N": random.choice(_SIZES)}
    lines = (_alignment if random.random() < 0.6 else _intervals)(random, element)
    header = f"type {element};" + "".join(f" {name} = {size};" for name, size in sizes.items())
    symbolic = {
        name: size for name, size in sizes.items() if random.random() < 0.2 and f"[{name}]" in lines[0]
    }
    return Written("\n".join([header, *lines]), False, symbolic)


def _alignment(random, element):
    down, right = random.choice("--+"), random.choice("--+")
    names = "HE"[: random.randint(1, 2)]
    narrow = random.choice(["", "u8 "]) if element == "i32" else ""
    fills = ", ".join(f"{name}[M][N] fill {random.choice([0, 0, -5, 30000])}" for name in names)
    lines = [f"input {narrow}A[M], {narrow}B[N], C[M][N];", f"local {fills};"]

    def neighbour():
        rows, columns = random.choice([(1, 0), (0, 1), (1, 1), (1, 0), (0, 1), (2, 1), (1, 2)])
        term = random.choice(
            ["1", "-2", "select(eq(A[i], B[j]), 2, -1)", "900", *["C[i][j]"] * (random.random() < 0.3)]
        )
        return f"{random.choice(names)}[i{down}{rows}][j{right}{columns}] + {term}"

    for name in names:
        options = [f"{name}[i{down}1][j] - 1", f"H[i][j{right}1] - 3", neighbour(), neighbour()]
        lines.append(f"{name}[i][j] = {random.choice(['min', 'max'])}({', '.join(options)});")
    last = f"[{'M-1' if down == '-' else 0}]", f"[{'N-1' if right == '-' else 0}]"
    return [
        *lines,
        random.choice(
            [
                "output Y[M][N]; Y[i][j] = H[i][j];",
                "output Y[N][M]; Y[j][i] = H[i][j];",
                "output Y; Y = max(i, j : H[i][j]);",
                f"output Y; Y = H{last[0]}{last[1]};",
                f"output Y[N]; Y[j] = H{last[0]}[j];",
                f"output Y; Y = min(i : H[i]{last[1]});",
            ]
        ),
    ]


def _intervals(random, element):
    is_transposed = random.random() < 0.3

    def at(row, column):
        return f"T[{column}][{row}]" if is_transposed else f"T[{row}][{column}]"

    op = random.choice(["min", "max", *["sum"] * (element == "i32")])
    weight = random.choice(["", " + D[i] * D[k] * D[j]", " + W[i][j]"])
    splits = random.choice(
        [
            f"k | i <= k < j : {at('i', 'k')} + {at('k+1', 'j')}",
            f"k | i < k < j : {at('i', 'k')} + {at('k', 'j')}",
            f"k | i <= k < j, k >= j - 9 : {at('i', 'k')} - {at('k+1', 'j')}",
            f"k | i <= k < j : {at('i', 'k')} + W[k][j]",
        ]
    )
    return [
        "input D[N], W[N][N];",
        "output T[N][N];",
        f"{at('i', 'j')} = D[i] where j <= i + 1;",
        f"{at('i', 'j')} = max({at('i+1', 'j-1')} + W[i][j], {op}({splits}{weight})) otherwise;",
    ]
