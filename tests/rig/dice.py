"""Random values for property tests."""

BITS = [
    "a",
    "Köln",
    " ",
    "\n",
    '"',
    "'",
    "\\",
    "{",
    "}",
    "[",
    ",",
    ":",
    "<b>",
    "&",
    "好",
    "😀",
    "7",
    "true",
    "//",
    "#",
    "`",
]
TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def text(dice):
    return "".join(dice.choices(BITS, k=dice.randint(0, 6)))


def value(dice, depth=0):
    kinds = [lambda: text(dice), lambda: dice.randint(-(10**22), 10**22), lambda: dice.randint(0, 999) / 8 + 0.0625]
    kinds += [lambda: dice.random() < 0.5]
    if depth < 2:
        kinds += [
            lambda: [value(dice, depth + 1) for _ in range(dice.randint(0, 3))],
            lambda: arguments(dice, depth + 1),
        ]
    return dice.choice(kinds)()


def arguments(dice, depth=0):
    return {f"key_{n}": value(dice, depth) for n in range(dice.randint(1, 3))}


def schema_for(found):
    if not isinstance(found, dict):
        return {"type": TYPES[type(found)]}
    return {
        "type": "object",
        "properties": {key: schema_for(one) for key, one in found.items()},
        "required": list(found),
    }
