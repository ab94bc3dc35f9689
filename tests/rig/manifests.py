"""Kubernetes workloads that pass the restricted pod security level."""

RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "Pod")
FROM_SECRET = {"secretKeyRef": {"name": "llm", "key": "url"}}


def container(name="agent", **variables):
    env = [{"name": key, "valueFrom" if isinstance(one, dict) else "value": one} for key, one in variables.items()]
    return {"name": name, "image": "agent", "env": env, "securityContext": RESTRICTED}


def workload(*containers, kind="Pod", **fields):
    pod, labels = {"containers": list(containers), **fields}, {"app": "agent"}
    job = {"template": {"spec": pod | {"restartPolicy": "Never"}}}
    replicated = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    version, spec = {
        "Pod": ("v1", pod),
        "Job": ("batch/v1", job),
        "CronJob": ("batch/v1", {"schedule": "0 * * * *", "jobTemplate": {"spec": job}}),
    }.get(kind, ("apps/v1", replicated))
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "injected"}, "spec": spec}
