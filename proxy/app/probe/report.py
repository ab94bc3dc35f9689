"""What a probe found, for a person and for a script."""

from dataclasses import asdict, dataclass

import yaml

from proxy.app.probe.scoring import SCORES, Score
from proxy.dialects.base import Json

_SIDES = {"direct": "directly", "proxied": "with toolmend"}
_PARSING = {
    "yes": "yes",
    "partly": "some calls are left in the text",
    "no": "no, calls are left in the text",
    "unknown": "unknown, as no reply held a call",
}


@dataclass(frozen=True)
class TaskResult:
    task: str
    direct: Score
    proxied: Score
    actions: list[str]
    # These describe the direct reply.
    call_form: str
    status: int
    finish_reason: str


@dataclass(frozen=True)
class ProbeReport:
    upstream: str
    model: str
    unlisted: bool  # the server answered, though its list of models lacks this one
    tools: str
    drops_calls: bool  # its chat template leaves past calls out of the prompt
    constraints: dict[str, str]
    context_window: int | None
    settings: Json  # for the policy's `upstream`
    tasks: list[TaskResult]
    proxy_requests: int
    seconds: int

    def count(self, side: str, score: Score) -> int:
        return sum(getattr(one, side) == score for one in self.tasks)

    def change(self, score: Score) -> int:
        return self.count("proxied", score) - self.count("direct", score)

    @property
    def call_parsing(self) -> str:
        forms = {one.call_form for one in self.tasks}
        if "structured" in forms:
            return "partly" if "text" in forms else "yes"
        return "no" if "text" in forms else "unknown"

    @property
    def policy(self) -> str:
        return yaml.safe_dump({"upstream": {"base_url": self.upstream} | self.settings}, sort_keys=False)


def as_json(report: ProbeReport) -> Json:
    supports = {"tools": report.tools, "call_parsing": report.call_parsing, "constraints": report.constraints}
    return {
        "upstream": report.upstream,
        "model": report.model,
        **{side: {score: report.count(side, score) for score in SCORES} for side in _SIDES},
        "gain": report.change("right"),
        "verdict": _verdict(report),
        "notes": _notes(report),
        "supports": supports | {"context_window": report.context_window, "drops_past_calls": report.drops_calls},
        "policy": report.policy,
        "tasks": [asdict(one) for one in report.tasks],
        "extra_requests": report.proxy_requests,
        "seconds": report.seconds,
    }


def as_text(report: ProbeReport) -> str:
    lines = [f"{report.model} at {report.upstream}: {len(report.tasks)} tasks in {report.seconds}s", ""]
    lines.append(f"{'':20}{'directly':10}with toolmend")
    for one in report.tasks:
        lines.append(f"{one.task:20}{one.direct:10}{one.proxied:8}{' '.join(dict.fromkeys(one.actions))}".rstrip())
    lines += ["", " " * 14 + "".join(f"{score:>8}" for score in SCORES)]
    for side, label in _SIDES.items():
        lines.append(f"{label:14}" + "".join(f"{report.count(side, score):8}" for score in SCORES))
    lines += ["", _verdict(report), *_notes(report), "", "The server:"]
    supports = {
        "tools": report.tools,
        "call parsing": _PARSING[report.call_parsing],
        "constraints": ", ".join(f"{name} {found}" for name, found in report.constraints.items()),
        "context window": f"{report.context_window} tokens" if report.context_window else "not stated",
    }
    lines += [f"  {name:18}{found}" for name, found in supports.items()]
    return "\n".join([*lines, "", "The policy to use, with --config:", "", report.policy.rstrip()])


def _verdict(report: ProbeReport) -> str:
    gain, harm = report.change("right"), report.change("wrong")
    if gain > 0:
        verdict = f"With toolmend, {gain} more of {len(report.tasks)} tasks came out right."
    elif gain < 0:
        verdict = f"No gain: with toolmend, {-gain} fewer of {len(report.tasks)} tasks came out right."
    elif report.count("direct", "right") == len(report.tasks):
        verdict = "No gain: this model gets every task right without toolmend."
    else:
        verdict = "No gain: as many tasks came out right without toolmend."
    return verdict + (f" In {harm} more, the agent would have run a wrong call." if harm > 0 else "")


def _notes(report: ProbeReport) -> list[str]:
    notes = []
    if report.unlisted:
        notes.append("The server doesn't list this model, so another one may have answered.")
    if report.drops_calls:
        notes.append(
            "The chat template drops past calls, so the model would see results that answer nothing. `tools:"
            " prompt` shows them."
        )
    if cut := sum(one.finish_reason == "length" for one in report.tasks):
        notes.append(f"Replies that ended at the token limit: {cut}. For a model that thinks, raise --max-tokens.")
    if errors := [one.status for one in report.tasks if one.status != 200 and report.tools != "refused"]:
        statuses = ", ".join(map(str, sorted(set(errors))))
        notes.append(f"Direct requests that the server answered with an error ({statuses}): {len(errors)}.")
    return notes
