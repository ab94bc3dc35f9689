"""The chart, against a real kube-apiserver that enforces the restricted pod security level."""

import json
import shutil
import subprocess

import pytest
import yaml

from proxy.app.cli import main
from tests.rig import ROOT, program
from tests.rig.servers import free_port, until

EVERYTHING = [f"--set={key}.enabled=true" for key in ("autoscaling", "networkPolicy", "serviceMonitor")]
EVERYTHING += [
    "--set=redis.secretName=redis",
    "--set=policy.limits.max_body=64000000",
    "--set=serviceMonitor.labels.a=b",
]
MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
        "versions": [
            {"name": "v1", "served": True, "storage": True}
            | {"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}
        ],
    },
}


def run(name, *arguments, input=None):
    return subprocess.run([program(name), *map(str, arguments)], input=input, capture_output=True, text=True)


def ok(name, *arguments, input=None):
    done = run(name, *arguments, input=input)
    assert done.returncode == 0 and "PodSecurity" not in done.stderr, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def charts(tmp_path_factory):
    folder = shutil.copytree(ROOT / "helm", tmp_path_factory.mktemp("charts") / "helm")
    ok("helm", "dependency", "update", "--skip-refresh", folder / "example")
    return folder


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    """The flag that points kubectl or helm at it."""
    folder, (client, peer, secure) = tmp_path_factory.mktemp("cluster"), (free_port() for _ in range(3))
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://127.0.0.1:{peer}"]
    etcd += [f"--{kind}-client-urls=http://127.0.0.1:{client}" for kind in ("listen", "advertise")]
    server = [program("kube-apiserver"), f"--etcd-servers=http://127.0.0.1:{client}", f"--cert-dir={folder}"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += [f"--secure-port={secure}", f"--token-auth-file={folder}/tokens", "--service-account-issuer=test"]
    server += [f"--service-account-{kind}-file={folder}/key" for kind in ("key", "signing-key")]
    server += ["--service-cluster-ip-range=10.0.0.0/24", "--disable-admission-plugins=ServiceAccount"]
    ok("openssl", "genrsa", "-out", folder / "key", 2048)
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": f"https://127.0.0.1:{secure}", "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "u", "user": {"token": "token"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "agents"}}],
    }
    (folder / "config").write_text(json.dumps(config | {"current-context": "x"}))
    there = f"--kubeconfig={folder}/config"
    with (folder / "log").open("w") as log:
        processes = [subprocess.Popen(command, stdout=log, stderr=log) for command in (etcd, server)]
    try:
        await until(lambda: run("kubectl", there, "get", "--raw=/readyz").returncode == 0, 120)
        ok("kubectl", there, "create", "namespace", "agents")
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        ok("kubectl", there, "label", "namespace", "agents", *levels)
        ok("kubectl", there, "apply", "-f-", input=json.dumps(MONITORS))
        await until(lambda: run("kubectl", there, "get", "servicemonitors").returncode == 0)
        yield there
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("chart", "values"),
    [("toolmend", []), ("toolmend", [*EVERYTHING, "--set=token.value=x"]), ("example", [])],
    ids=range(3),
)
def test_the_server_accepts_it_and_its_policy_is_valid(charts, cluster, tmp_path, chart, values):
    ok("helm", "lint", "--strict", charts / chart, *values)
    rendered = ok("helm", "template", "demo", charts / chart, "--kube-version=1.29.0", *values)
    ok("kubectl", cluster, "apply", "--dry-run=server", "--validate=strict", "-f-", input=rendered)
    objects = {one["kind"]: one for one in yaml.safe_load_all(rendered) if one}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p"},
        "spec": objects["Deployment"]["spec"]["template"]["spec"],
    }
    ok("kubectl", cluster, "create", "--dry-run=server", "-f-", input=json.dumps(pod))
    (tmp_path / "policies.yaml").write_text(objects["ConfigMap"]["data"]["policies.yaml"])
    assert main(["check", str(tmp_path / "policies.yaml")]) == 0


def test_the_example_installs_with_a_native_sidecar_on_loopback(charts, cluster):
    ok("helm", cluster, "install", "agent", charts / "example")
    pod = json.loads(ok("kubectl", cluster, "get", "deployment", "agent", "-ojson"))["spec"]["template"]["spec"]
    assert (
        pod["initContainers"][0]["restartPolicy"] == "Always" and "--host=127.0.0.1" in pod["initContainers"][0]["args"]
    )
    assert {"name": "OPENAI_BASE_URL", "value": "http://127.0.0.1:8080/v1"} in pod["containers"][0]["env"]


@pytest.mark.parametrize(
    ("value", "cause"), [("replcas=1", "replcas"), ("policy.tools.pay.url=http://pay", "without Redis")]
)
def test_unsafe_or_mistyped_values_are_refused(charts, value, cause):
    assert cause in run("helm", "template", charts / "toolmend", f"--set={value}").stderr


def test_the_agent_can_be_given_anthropics_base_url(charts):
    named = ["--set=toolmend.anthropic.enabled=true", "--set=toolmend.anthropic.upstream=claude"]
    declared = "--set=toolmend.policy.upstreams.claude.base_url=http://claude/v1"
    assert "ANTHROPIC_BASE_URL" not in ok("helm", "template", charts / "example")
    assert "value: http://127.0.0.1:8080/to/claude\n" in ok("helm", "template", charts / "example", *named, declared)
    assert "policy.upstreams" in run("helm", "template", charts / "example", *named).stderr


@pytest.mark.parametrize(("value", "name"), [("secretName=mine", "mine"), ("value=sesame", "demo-toolmend-token")])
def test_one_secret_holds_the_token_for_the_proxy_and_the_scrape(charts, value, name):
    rendered = ok("helm", "template", "demo", charts / "toolmend", *EVERYTHING, f"--set=token.{value}")
    objects, secret = {one["kind"]: one for one in yaml.safe_load_all(rendered) if one}, {"name": name, "key": "token"}
    env = objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "TOOLMEND_TOKEN", "valueFrom": {"secretKeyRef": secret}} in env
    assert objects["ServiceMonitor"]["spec"]["endpoints"][0]["authorization"]["credentials"] == secret
    made = [(one["metadata"]["name"], one["data"]) for kind, one in objects.items() if kind == "Secret"]
    assert made == ([] if name == "mine" else [(name, {"token": "c2VzYW1l"})])
    assert ok("helm", "template", charts / "example", f"--set=toolmend.token.{value}").count("TOOLMEND_TOKEN") == 2
