"""Random factorisations and solves, large enough for panels, with their indices in either direction."""

from fuzz.draft import Written

_SIZES = (2, 9, 13, 17, 25, 33)


def factorisation_case(random):
    """`u` is made a row at a time. Each row reduces over the earlier ones, from a seed of its own."""
    element = random.choice(["f64", "f32", "i32"])
    sizes = {"M": random.choice(_SIZES), "N": random.choice(_SIZES)}
    down, right = random.choice(["i", "N-1-i"]), random.choice(["j", "M-1-j"])
    earlier = down.replace("i", "k")
    shape = random.choice(["", f", {right} >= {down}", f", {right} + {down} < M", f", {right} <= {down} + 3"])
    is_symmetric = shape.endswith(f">= {down}") and random.random() < 0.7
    pivot = down if right == "j" else f"M-1-({down})"
    factor = f"u(k,{pivot},k)" if is_symmetric else "w(i,j,k)"
    points, before = f"0 <= i < N, 0 <= j < M{shape}", "k-1" if down == "i" else "k+1"
    first = f"{earlier} >= {right} - 3, " if shape.endswith("+ 3") else ""
    bounded = "s(i,j,{0}) / (3 + abs(s(i,j,{0})))" if element != "i32" else "s(i,j,{0}) mod 7"
    header, cell = random.choice([("U[N][M]", "U[i][j]"), ("U[M][N]", "U[j][i]")])
    weight = random.choice(["W[i][k]", "W[k][i]"])
    lines = [
        f"type {element};" + "".join(f" {name} = {size};" for name, size in sizes.items()),
        f"system ((i,j,k) | {points}, {first}0 <= {earlier} <= {down}) {{",
        f"    s(i,j,k | {earlier} < {down}) = s(i,j,{before}) - u(k,j,k) * {factor};",
        f"    u(i,j,k | k = i) = {bounded.format(before)};",
        "}",
        f"input W[N][N] region ((i,j,k) | {points}, 0 <= k < N) : w(i,j,k) = {weight};",
        f"input A[N][M] region ((i,j,k) | {points}, -1 <= k <= N) : s(i,j,k) = A[i][j];",
        f"output {header} region ((i,j,k) | {points}, k = i) : {cell} = u(i,j,k);",
    ]
    symbolic = {name: size for name, size in sizes.items() if random.random() < 0.15}
    return Written("\n".join(lines), False, symbolic)
