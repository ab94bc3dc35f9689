"""The tasks and their known answers. A new task is a row here."""

from dataclasses import dataclass
from typing import Any

from proxy.dialects.base import Json


@dataclass(frozen=True)
class Task:
    name: str
    question: str
    tools: tuple[str, ...]
    calls: tuple[tuple[str, Json], ...] = ()  # in any order
    answer: str = ""  # where no tool fits, a word that the answer must hold


def _object(*optional: str, **properties: Any) -> Json:
    return {"type": "object", "properties": properties, "required": [key for key in properties if key not in optional]}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _enum(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


_TEXT, _INTEGER, _NUMBER, _FLAG = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))
TOOLS: dict[str, tuple[str, Json]] = {
    "get_tide": ("Get the time of the next high tide in a harbour.", _object(harbour=_TEXT)),
    "find_book": ("Find a book in the library by its title.", _object(title=_TEXT)),
    "renew_loan": ("Renew a library loan.", _object(loan_id=_INTEGER, weeks=_INTEGER)),
    "set_oven": ("Heat the oven.", _object(degrees=_INTEGER, mode=_enum("fan", "grill", "steam"))),
    "set_sprinkler": ("Switch a sprinkler on or off.", _object(zone=_INTEGER, enabled=_FLAG)),
    "quote_postage": (
        "Get the price of sending a parcel.",
        _object("insured", country=_TEXT, kilograms=_NUMBER, insured=_FLAG),
    ),
    "tag_photo": ("Add tags to a photo.", _object(photo_id=_TEXT, tags=_list(_TEXT))),
    "move_robot": ("Move a robot to a position.", _object(robot=_TEXT, position=_object(x=_INTEGER, y=_INTEGER))),
    "order_parts": ("Order spare parts.", _object(parts=_list(_object(code=_TEXT, quantity=_INTEGER)))),
    "print_label": ("Print a label with exactly the given text.", _object(text=_TEXT)),
}
TASKS = (
    Task("one string", "When is the next high tide in Bergen?", ("get_tide",), (("get_tide", {"harbour": "Bergen"}),)),
    Task(
        "choice of tool",
        "Renew my loan 5812 for 3 weeks.",
        ("find_book", "get_tide", "renew_loan", "print_label"),
        (("renew_loan", {"loan_id": 5812, "weeks": 3}),),
    ),
    Task(
        "enum",
        "Heat the oven to 190 degrees, using the grill.",
        ("set_oven",),
        (("set_oven", {"degrees": 190, "mode": "grill"}),),
    ),
    Task(
        "boolean",
        "Switch off the sprinkler in zone four.",
        ("set_sprinkler", "set_oven"),
        (("set_sprinkler", {"zone": 4, "enabled": False}),),
    ),
    Task(
        "decimal and option",
        "What does it cost to send an insured parcel of 2.5 kg to Peru?",
        ("quote_postage",),
        (("quote_postage", {"country": "Peru", "kilograms": 2.5, "insured": True}),),
    ),
    Task(
        "list",
        "Add the tags beach, dog and sunset to the photo with the id 20417.",
        ("tag_photo",),
        (("tag_photo", {"photo_id": "20417", "tags": ["beach", "dog", "sunset"]}),),
    ),
    Task(
        "nested object",
        "Move the robot named Otto to x 12, y -7.",
        ("move_robot",),
        (("move_robot", {"robot": "Otto", "position": {"x": 12, "y": -7}}),),
    ),
    Task(
        "list of objects",
        "In one order, get 6 of part B-20 and 2 of part K-9.",
        ("order_parts",),
        (("order_parts", {"parts": [{"code": "B-20", "quantity": 6}, {"code": "K-9", "quantity": 2}]}),),
    ),
    Task(
        "quotes in a string",
        'Print a label with this text: Box "A" is fragile',
        ("print_label",),
        (("print_label", {"text": 'Box "A" is fragile'}),),
    ),
    Task(
        "parallel calls",
        "Get the next high tide for both Dover and Calais.",
        ("get_tide",),
        (("get_tide", {"harbour": "Dover"}), ("get_tide", {"harbour": "Calais"})),
    ),
    Task("no tool fits", "What is the capital of Italy?", ("set_oven", "renew_loan"), answer="Rome"),
    Task("no tool needed", "Which colour do you get by mixing blue and yellow paint?", ("tag_photo",), answer="green"),
)


def declared(*names: str) -> list[Json]:
    return [
        {"type": "function", "function": {"name": name, "description": TOOLS[name][0], "parameters": TOOLS[name][1]}}
        for name in names
    ]
