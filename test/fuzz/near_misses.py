"""The catalogue's programs with a few things changed: what a pass could mistake for a product or a sweep."""

import re
from math import prod

from fuzz.draft import Written
from support import EXAMPLES, parse_function
from sure_ir.analysis.checks import check_function
from sure_ir.diagnostics import SureError

_POINTS = 40_000
_LONGEST = 150
_SMALL_PARAMETERS = {"KD": 3, "KH": 3, "KW": 4, "STRIDE": 3, "PAD": 2, "DILATION": 2, "B": 2}
_ACCESS = r"\b[a-z]\w*\([a-z][-+,\w ]*\)|\b[A-Z]\w*(?:\[[^\]]*\])+"
_INDEX = r"\b[a-z]\b(?!\()"
_ILL_CONDITIONED = r" / |sqrt|select|exp|\b(?:gt|le|eq)\(|inf|i32"


def near_miss(random):
    """The first valid one of a series of tries."""
    path = random.choice(sorted(EXAMPLES.glob("*.sure")))
    original = re.sub(r"//.*|^(?:data|tau) [^;]*;", "", path.read_text(encoding="utf-8"), flags=re.M)
    statements = [" ".join(statement.split()) for statement in re.split(r"(?<=[;{}])", original)]
    while True:
        text = _resized(random, "\n".join(map(_with_room, statements)))
        if "type " not in text:
            text = f"type {random.choice(['f64', 'f32', 'f32', 'f32', 'bf16'])};\n{text}"
        if _is_valid(text):
            break
    for _ in range(random.randint(1, 4)):
        while not _is_valid(changed := random.choice(_CHANGES)(random, text)):
            pass
        text = changed
    return Written(text, not re.search(_ILL_CONDITIONED, text))


def _is_valid(text):
    try:
        check_function(parse_function(text))
    except SureError:
        return False
    return True


def _with_room(statement):
    """So that a changed subscript seldom makes the program invalid."""
    return re.sub(r"^(input [\w ]+(?:\[[^\]]*\])+) (?!fill)", r"\1 fill 2 ", statement)


def _resized(random, text):
    rank = re.search(r"system[^(]*\(\(([^)]*)", text)[1].count(",") + 1
    names = [n for n in re.findall(r"^(\w+) = \d+;", text, re.M) if n not in _SMALL_PARAMETERS]
    typical = min(_LONGEST, _POINTS ** (1 / min(rank, 6)))
    sizes = {name: random.randint(1, int(2 * typical)) for name in names}
    while prod(sizes.values()) * max(sizes.values()) ** max(0, min(rank, 4) - len(sizes)) > 4 * _POINTS:
        largest = max(sizes, key=sizes.get)
        sizes[largest] = sizes[largest] * 2 // 3
    sizes |= {name: random.randint(1, most) for name, most in _SMALL_PARAMETERS.items()}
    return re.sub(r"^(\w+) = \d+;", lambda match: f"{match[1]} = {sizes[match[1]]};", text, flags=re.M)


def _replace_one(random, text, pattern, replacement, within=r"(?<=[\])] = ).*"):
    """One match of `pattern`, by default in the right side of an equation or face."""
    regions = list(re.finditer(within, text))
    found = [match for region in regions for match in re.compile(pattern).finditer(text, *region.span())]
    if not found:
        return text
    match = random.choice(found)
    return text[: match.start()] + replacement(match[0]) + text[match.end() :]


def _indices(text):
    return re.search(r"system[^(]*\(\(([^)]*)", text)[1].split(",")


def _other_operator(random, text):
    choices = {"max": ["min"], "min": ["max"]}
    pattern = r"max|min|(?<=[\w)\]] )[-+*](?= )"
    return _replace_one(random, text, pattern, lambda old: random.choice(choices.get(old, "+-*")))


def _other_index(random, text):
    def other(old):
        index = random.choice(_indices(text))
        forms = [index, f"{old}+1", f"{old}-1", f"2*{old}", f"7-{old}", f"{old}+{index}", f"{old} div 2", "0"]
        return f"({random.choice([*forms, f'{old} mod 5'])})"

    return _replace_one(random, text, _INDEX, other)


def _wrapped_read(random, text):
    index, other = random.choice(_indices(text)), random.choice(re.findall(_ACCESS, text))
    forms = [
        "(-{})",
        "abs({})",
        "(2 * {})",
        "({} + 1)",
        "max({}, 0)",
        f"({{}} - {index})",
        f"({{}} * {other})",
    ]
    forms += [f"select(le({index}, 3), {{}}, 1)", f"min({{}}, {other})", f"({other} + {{}})"]
    return _replace_one(random, text, _ACCESS, random.choice(forms).format)


def _other_seed(random, text):
    seed = random.choice(["1", "-0.0", "-3", *_indices(text)])
    return _replace_one(random, text, r"(?<== )-?(?:\d+|inf)(?=;)", lambda old: seed)


def _cut(random, text):
    """Part of the domain, of an output or of both is taken away."""
    first, second = random.choice(_indices(text)), random.choice(_indices(text))
    side = random.choice([f"{first} - {second} <= 2", f"{first} + {second} <= 20", f"{first} >= 2"])
    side = random.choice([side, side, f"{first} mod 3 <= 1"])
    starts = random.choice(["output", "output|system"])
    return re.sub(rf"^((?:{starts}).*?)\) ([:{{])", rf"\1, {side}) \2", text, flags=re.M)


def _split_equation(random, text):
    first, second = random.choice(_indices(text)), random.choice(_indices(text))
    side = random.choice([f"{first} - {second}", first, f"{first} mod 2"])

    def split(equation):
        left, right = equation.split(") = ")
        left += "," if "|" in left else " |"
        below, above = f"{left} 1 > {side}) = {right}", f"{left} {side} >= 1) = {right}"
        return (
            f"{below}\n{random.choice([_other_operator, _wrapped_read])(random, text + above)[len(text) :]}"
        )

    return _replace_one(random, text, r"(?m)^\w+\(.*", split, within=r"(?s).+")


def _scattered_output(random, text):
    def scattered(face):
        head, body = face.split(" : ")
        target, value = body.split(" = ")
        extents, subscripts = re.findall(r"\[([^\]]*)\]", head), re.findall(r"\[([^\]]*)\]", target)
        n = random.randrange(len(extents))
        extents[n], subscripts[n] = random.choice(
            [
                (extents[n], f"{extents[n]} - 1 - ({subscripts[n]})"),
                (f"2*({extents[n]})", f"2*({subscripts[n]})"),
            ]
        )
        order = random.sample(range(len(extents)), len(extents))
        head, target = (
            re.sub(r"(?:\[[^\]]*\])+", "".join(f"[{parts[n]}]" for n in order), old)
            for old, parts in ((head, extents), (target, subscripts))
        )
        return f"{head} : {target} = {value}"

    return _replace_one(random, text, r"(?m)^output \w+\[.*", scattered, within=r"(?s).+")


def _second_output(random, text):
    """It shows a value on the way, which the loops can then neither skip nor overwrite too early."""
    name = f"Seen{text.count('Seen')}"
    variable = random.choice(re.findall(r"^(\w+)\(", text, re.M))
    tap = f"{variable}({','.join(_indices(text))})"
    face = re.sub(r"\b[A-Z]\w*(?=\[)", name, re.findall(r"^(output .*\]) = ", text, re.M)[0])
    face = re.sub(r"(\b[a-z] = [^,)]*)\)", rf"\1 - {random.randint(0, 2)})", face.replace(" region", ""))
    return f"{text}\n{face.replace('] (', '] region (', 1)} = {tap};"


def _other_element(random, text):
    element = random.choice(["f64", "f32", "f16", "bf16", "i32"])
    return _replace_one(
        random, text, r"(?m)^(?:in|out)put (?=\w+\[)", lambda old: f"{old}{element} ", within=r"(?s).+"
    )


_CHANGES = (
    *(_other_index, _wrapped_read) * 3,
    *(_other_operator, _cut, _scattered_output) * 2,
    _other_seed,
    _split_equation,
    _second_output,
    _other_element,
)
