"""The sidecar's container and volumes. They are those of the chart's _container.tpl, and a test compares them."""

from typing import Any

NAME = "toolmend"
POLICY_FILE = "policies.yaml"
_OPS_PORT = "toolmend-ops"


def container(image: str, port: int, ops_port: int, env: list[dict[str, Any]]) -> dict[str, Any]:
    ready = {"path": "/readyz", "port": _OPS_PORT}
    return {
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "restartPolicy": "Always",
        "args": [
            "serve",
            f"--config=/etc/toolmend/{POLICY_FILE}",
            "--host=127.0.0.1",
            f"--port={port}",
            "--ops-host=0.0.0.0",
            f"--ops-port={ops_port}",
        ],
        "env": [
            {"name": "XDG_STATE_HOME", "value": "/var/lib"},
            {"name": "SQLITE_TMPDIR", "value": "/var/lib/toolmend"},
            *env,
        ],
        "ports": [{"name": _OPS_PORT, "containerPort": ops_port}],
        "startupProbe": {"httpGet": ready, "periodSeconds": 1, "failureThreshold": 60},
        "readinessProbe": {"httpGet": ready, "periodSeconds": 5, "timeoutSeconds": 3},
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": _OPS_PORT}, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": "toolmend-policy", "mountPath": "/etc/toolmend", "readOnly": True},
            {"name": "toolmend-state", "mountPath": "/var/lib/toolmend"},
        ],
    }


def volumes(policy: str, is_secret: bool) -> list[dict[str, Any]]:
    source = {"secret": {"secretName": policy}} if is_secret else {"configMap": {"name": policy}}
    return [{"name": "toolmend-policy"} | source, {"name": "toolmend-state", "emptyDir": {}}]
