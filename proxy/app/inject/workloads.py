"""Finding the workloads in manifests, and giving each the sidecar and a ConfigMap or a Secret with its policy."""

import math
import re
from dataclasses import dataclass
from itertools import count
from typing import Any

from proxy.app.inject import documents, sidecar
from proxy.app.inject.documents import mapping_at, named_entries
from proxy.app.inject.routing import SKIP, Entry, point_at_sidecar
from proxy.core import ids
from proxy.core.errors import CommandError
from proxy.core.policy.credentials import may_hold_secrets
from proxy.core.policy.settings import Policy
from proxy.server import policy_file

OPT_OUT = "toolmend/inject"
FIRST_PORTS = 18080, 19090  # not 8080 and 9090, on which many programs listen without declaring it
_TEMPLATE = ("spec", "template")
# By API group and kind, the way to the pod.
_WORKLOADS = {
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    ("", "Pod"): (),
}


@dataclass(frozen=True)
class Settings:
    image: str
    policy: Policy
    policy_text: str
    redis_secret: str | None


def inject(text: str, settings: Settings) -> tuple[str, list[str]]:
    """The manifests with the sidecar, and what was done to each workload."""
    injector, parts, done = _Injector(settings, text), [], 0
    for document in documents.read(text):
        if policies := injector.add_to(document.value):
            written = "\n" * bool(document.column) + documents.write(document.value, *policies)
            newline = "\r\n" if "\r\n" in text[document.start : document.end + 2] else "\n"
            parts += [text[done : document.start], written.replace("\n", newline)]
            done = document.end
    return "".join([*parts, text[done:]]), injector.notes


class _Injector:
    def __init__(self, settings: Settings, text: str) -> None:
        self._settings = settings
        # A port may show only in a probe, an argument, a URL or a Service, so every number counts as taken.
        taken = set(re.findall(r"\d+", text))
        self._port, self._ops_port = (next(n for n in count(first) if str(n) not in taken) for first in FIRST_PORTS)
        self.notes: list[str] = []

    def add_to(self, manifest: Any) -> list[Entry]:
        """Edits the manifest, and returns the objects that hold its policies."""
        if not isinstance(manifest, dict):
            return []
        group, kind = str(manifest.get("apiVersion")).rpartition("/")[0], str(manifest.get("kind"))
        if kind == "List" and isinstance(manifest.get("items"), list):
            return [one for item in manifest["items"] for one in self.add_to(item)]
        if (group, kind) not in _WORKLOADS:
            return []
        metadata = mapping_at(manifest, "metadata")
        name = str(metadata.get("name") or metadata.get("generateName") or "").rstrip("-")
        try:
            template = mapping_at(manifest, *_WORKLOADS[group, kind])
            if why := _reason_to_leave(manifest, template):
                self.notes.append(f"{kind} {name}: left as it is, since {why}")
                return []
            if not name:
                raise CommandError("it has no metadata.name")
            policy_name = f"{name}-{kind.lower()}-toolmend"
            if not metadata.get("name"):  # many workloads may have this prefix, each with a policy of its own
                policy_name += f"-{ids.derived(self._settings.policy_text, str(manifest), str(len(self.notes)))}"
            annotated = (mapping_at(one, "metadata", "annotations").get(SKIP) or "" for one in (manifest, template))
            skipped = ",".join(map(str, annotated)).replace(",", " ").split()
            holder, notes = self._add_to_pod(mapping_at(template, "spec"), policy_name, skipped)
        except CommandError as error:
            raise CommandError(f"{kind} {name}: {error}") from None
        self.notes += [f"{kind} {name}: {note}" for note in notes]
        holder["metadata"] |= {"namespace": metadata["namespace"]} if metadata.get("namespace") else {}
        return [holder]

    def _add_to_pod(self, pod: Entry, policy_name: str, skipped: list[str]) -> tuple[Entry, list[str]]:
        """Gives the object that holds the pod's policy, and what was done."""
        settings, own_volumes = self._settings, named_entries(pod, "volumes")
        if not pod.get("containers"):
            raise CommandError("its pod has no containers")
        if str(pod.get("hostNetwork")).lower() in ("true", "yes", "on", "y"):
            raise CommandError("with hostNetwork the whole node could use the sidecar; use the chart's Deployment")
        routing = point_at_sidecar(pod, settings.policy, f"http://127.0.0.1:{self._port}", skipped)
        text = _with_upstreams(settings.policy_text, routing.upstreams)
        is_secret = may_hold_secrets(policy_file.parse(text.encode(), "the policy"), text)
        volumes = sidecar.volumes(policy_name, is_secret)
        if clash := {one["name"] for one in own_volumes} & {one["name"] for one in volumes}:
            raise CommandError(f"the sidecar needs the volume name {min(clash)}; rename yours")
        secret = {"secretKeyRef": {"name": settings.redis_secret, "key": "url"}}
        store = [{"name": "TOOLMEND_STORE", "valueFrom": secret}] if settings.redis_secret else []
        container = sidecar.container(settings.image, self._port, self._ops_port, store + routing.env)
        pod["initContainers"] = [container, *named_entries(pod, "initContainers")]
        pod["volumes"] = own_volumes + volumes
        pod.setdefault("terminationGracePeriodSeconds", math.ceil(settings.policy.limits.drain) + 10)
        kind, field = ("Secret", "stringData") if is_secret else ("ConfigMap", "data")
        holder = {
            "apiVersion": "v1",
            "kind": kind,
            "metadata": {"name": policy_name},
            field: {sidecar.POLICY_FILE: text},
        }
        return holder, routing.notes


def _reason_to_leave(manifest: Entry, template: Entry) -> str | None:
    if any(mapping_at(one, "metadata", "annotations").get(OPT_OUT) == "false" for one in (manifest, template)):
        return f"{OPT_OUT} is false"
    pod = mapping_at(template, "spec")
    names = [one["name"] for key in ("initContainers", "containers") for one in named_entries(pod, key)]
    return f"it has a container named {sidecar.NAME}" if sidecar.NAME in names else None


def _with_upstreams(policy_text: str, upstreams: dict[str, Entry]) -> str:
    if not upstreams:
        return policy_text
    written = next((one.value for one in documents.read(policy_text)), None) or {}
    return documents.write(written | {"upstreams": mapping_at(written, "upstreams") | upstreams})
