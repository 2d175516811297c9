"""Random scans and filters in the short form: any axis, direction and layout, one feeding the next."""

from fuzz.draft import Written

_SIZES = (1, 2, 3, 5, 8, 9, 13, 17, 21, 34)


def filter_case(random):
    rank, is_integer = random.choice([1, 2, 2, 2, 3]), random.random() < 0.3
    indices = "ijk"[:rank]
    sizes = {
        index.upper(): random.choice(_SIZES[: 7 if rank == 3 else None]) * (4 if rank == 1 else 1)
        for index in indices
    }
    layouts, lines = {}, []

    def declare(kind, name, names, suffix=""):
        layouts[name] = random.sample(names, len(names)) if random.random() < 0.3 else list(names)
        lines.append(f"{kind} {name}{''.join(f'[{index.upper()}]' for index in layouts[name])}{suffix};")

    def at(name, **forms):
        return name + "".join(f"[{forms.get(index, index)}]" for index in layouts[name])

    declare("input", "X", indices, " fill 1")
    declare("input", "W", random.sample(indices, random.randint(1, rank)), " fill 0")
    sources, along = ["X", "W"], random.choice(indices)

    def term():
        source, index = random.choice(sources[-2:] + sources), random.choice(indices)
        forms = [f"{index}+{random.randint(-2, 2)}".replace("+-", "-"), f"{index.upper()}-1-{index}"]
        value = at(source, **{index: random.choice(forms)}) if random.random() < 0.3 else at(source)
        return value if random.random() < 0.8 else f"({value} + {random.choice(indices)})"

    for name in "PQR"[: random.choice([1, 1, 2, 2, 3])]:
        along = along if random.random() < 0.6 else random.choice(indices)
        sign, half = random.choice("--+"), "3" if is_integer else "0.5"
        declare("local", name, indices, f" fill {random.choice([0, 1])}")
        before, earlier = (at(name, **{along: f"{along}{sign}{lag}"}) for lag in (1, random.randint(2, 3)))
        other = random.choice(indices)
        slanted = at(name, **{other: f"{other}+1", along: f"{along}{sign}1"})
        steps = [
            f"{before} + {term()}",
            f"{term()} - {before}",
            f"{half} * {before} + {term()} - {term()}",
            f"{random.choice(['min', 'max'])}({before}, {term()})",
            f"max(0, {before} + {term()})",
            f"{at('W')} * {before} + {term()}",
            f"{half} * {before} - {half} * {earlier} + {term()}",
            f"select(gt({term()}, {term()}), {along}, {before})",
            f"{half} * {before} + {half} * {at(name, **{other: f'{other}{sign}1'})} + {term()}",
            f"{half} * {slanted} - {half} * {before} + {term()}",
        ]
        if random.random() < 0.25:
            cut = f"{random.choice(indices)} < {random.choice([2, *indices])} + 1"
            lines += [
                f"{at(name)} = {random.choice(steps)} where {cut};",
                f"{at(name)} = {term()} otherwise;",
            ]
        else:
            lines.append(f"{at(name)} = {random.choice(steps)};")
        sources.append(name)
    rest, ending = [index for index in indices if index != along], random.random()
    declare("output", "Y", indices if ending < 0.6 else rest)
    if ending < 0.6:
        value = f"{at(name)} + {term()}" if random.random() < 0.5 else at(name)
    elif ending < 0.8:
        value = at(name, **{along: random.choice(["0", f"{along.upper()}-1"])})
    else:
        value = f"max({along} : {at(name)})"
    lines.append(f"{at('Y')} = {value};")
    header = f"type {'i32' if is_integer else random.choice(['f32', 'f64'])};" + "".join(
        f" {n} = {v};" for n, v in sizes.items()
    )
    symbolic = {name: size for name, size in sizes.items() if random.random() < 0.25}
    text = "\n".join([header, *lines])
    return Written(text, not is_integer and "select" not in text and random.random() < 0.7, symbolic)
