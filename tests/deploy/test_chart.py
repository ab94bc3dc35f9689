"""The chart, against a real kube-apiserver that enforces the restricted pod security level."""

import base64
import json
import os
import re
import shutil
import subprocess

import anthropic
import openai
import pytest
import yaml

from proxy.app.apis import ANTHROPIC, AZURE, OPENAI
from proxy.app.cli import main
from tests.rig import ROOT, program
from tests.rig.credentials import CREDENTIALS
from tests.rig.manifests import FROM_SECRET, KINDS, container, workload
from tests.rig.servers import Proxy, answering, free_port, until

EVERYTHING = [f"--set={key}.enabled=true" for key in ("autoscaling", "networkPolicy", "serviceMonitor")]
EVERYTHING += [
    "--set=redis.secretName=redis",
    "--set=policy.limits.max_body=64000000",
    "--set=serviceMonitor.labels.a=b",
]
ONE_POD = ["--set=replicas=1", "--set=persistence.enabled=true"]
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
    values = folder / "example/values.yaml"
    values.write_text(
        values.read_text().replace(
            '# upstream: {base_url: "https://api.openai.com', 'upstream: {base_url: "http://vllm'
        )
    )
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
    [
        ("toolmend", []),
        ("toolmend", [*EVERYTHING, "--set=token.value=x"]),
        ("example", []),
        ("toolmend", ONE_POD),
        ("example", ["--set=toolmend.persistence.enabled=true,toolmend.token.value=x"]),
    ],
    ids=range(5),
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


@pytest.mark.parametrize(
    ("value", "apis"),
    [("mode=sidecar", [OPENAI]), ("anthropic.enabled=true", [OPENAI, ANTHROPIC]), ("azure.enabled=true", [AZURE])],
)
def test_the_agent_gets_the_variables_that_run_and_inject_set(charts, value, apis):
    env = pod_of(ok("helm", "template", charts / "example", f"--set=toolmend.{value}"))["containers"][0]["env"]
    assert {one["name"] for one in env if "value" in one} == {name for api in apis for name in api.url_variables}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("policy.upstream.base_url=", "set policy.upstream.base_url"),
        ("policy.upstream.base_url=https://api.openai.com/v1,toolmend.anthropic.enabled=true", "another provider"),
        ("anthropic.enabled=true,toolmend.azure.enabled=true", "another provider"),
        ("policy.upstream.base_url=https://api.anthropic.com/v1", "anthropic.enabled"),
    ],
)
def test_no_key_is_sent_to_a_server_that_is_not_named_for_it(charts, values, cause):
    assert cause in run("helm", "template", charts / "example", f"--set=toolmend.{values}").stderr


def test_a_policy_with_a_password_goes_into_a_secret(charts, cluster):
    rendered = ok("helm", "template", charts / "example", "--set=toolmend.policy.store=redis://:hush@redis")
    ok("kubectl", cluster, "apply", "--dry-run=server", "--validate=strict", "-f-", input=rendered)
    (secret,) = (one for one in yaml.safe_load_all(rendered) if one and one["kind"] == "Secret")
    assert "hush" not in rendered and b"hush" in base64.b64decode(secret["data"]["policies.yaml"])
    assert pod_of(rendered)["volumes"][0]["secret"] == {"secretName": secret["metadata"]["name"]}


def test_the_examples_stand_in_ends_when_it_is_told_to():
    command = yaml.safe_load((ROOT / "helm/example/values.yaml").read_text())["agent"]["command"]
    # A container's first process gets no signal that it has no handler for, so the handler is what counts.
    with subprocess.Popen(
        [*command[:-1], command[-1].replace("infinity &", "1 & echo;")], stdout=subprocess.PIPE
    ) as waiting:
        waiting.stdout.readline()
        waiting.terminate()
        assert waiting.wait() >= 0


@pytest.mark.parametrize(("value", "name"), [("secretName=mine", "mine"), ("value=sesame", "demo-toolmend-token")])
def test_one_secret_holds_the_token_for_the_proxy_and_the_scrape(charts, value, name):
    rendered = ok("helm", "template", "demo", charts / "toolmend", *EVERYTHING, f"--set=token.{value}")
    objects, secret = {one["kind"]: one for one in yaml.safe_load_all(rendered) if one}, {"name": name, "key": "token"}
    env = objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "TOOLMEND_TOKEN", "valueFrom": {"secretKeyRef": secret}} in env
    assert objects["ServiceMonitor"]["spec"]["endpoints"][0]["authorization"]["credentials"] == secret
    made = [(one["metadata"]["name"], one["data"]) for kind, one in objects.items() if kind == "Secret"]
    assert made == ([] if name == "mine" else [(name, {"token": "c2VzYW1l"})])
    rendered = ok("helm", "template", charts / "example", f"--set=toolmend.token.{value}")
    assert rendered.count("name: TOOLMEND_TOKEN") == 2


def refusal(charts, *flags, **values):
    return run("helm", "template", charts / "toolmend", "-f-", *flags, input=json.dumps(values)).stderr


def pod_of(rendered):
    deployment = next(one for one in yaml.safe_load_all(rendered) if one and one["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]


@pytest.mark.parametrize(("policy", "key"), CREDENTIALS)
def test_it_refuses_the_credentials_that_the_proxy_refuses(charts, policy, key):
    error = refusal(charts, policy=policy, redis={"secretName": "redis"})
    assert (f"credentials in {key}, and" in error and "TOOLMEND_TOKEN" in error) if key else not error
    assert "hush" not in error


@pytest.mark.parametrize(
    "flag", ["token.value=x", "mode=sidecar", "extraEnv[0].name=TOOLMEND_TOKEN,extraEnv[0].value=x"]
)
def test_credentials_are_allowed_with_a_token_or_on_loopback(charts, flag):
    assert not refusal(charts, f"--set={flag}", policy=CREDENTIALS[0][0], redis={"secretName": "redis"})


@pytest.mark.parametrize("mode", ["deployment", "sidecar"])
@pytest.mark.parametrize(
    "policy",
    [
        {"tools": {"pay": {"url": "http://pay"}}},
        {"mcp": {"shop": {"url": "http://shop"}}, "tools": {"mcp:shop/pay": {"idempotency_arg": "key"}}},
        {"defaults": {"idempotency_arg": "key"}},
        {"tools": {"pay": {"once": True}}},
        {"tools": {"pay": {"once": {"by": ["order"]}}}},
    ],
)
def test_a_keyed_write_needs_redis_or_a_volume(charts, mode, policy):
    assert "without Redis or a persistent volume" in refusal(charts, mode=mode, policy=policy, replicas=1)
    assert not refusal(charts, *ONE_POD, mode=mode, policy=policy)
    assert not refusal(charts, mode=mode, policy=policy, redis={"secretName": "redis"})


def test_a_policy_with_no_keyed_write_needs_neither(charts):
    tools = {"find": {"url": "http://find", "effect": "read"}, "pay": {"once": False}, "mail": None}
    assert not refusal(charts, policy={"tools": tools})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("replicas=2", "one pod"),
        ("autoscaling.enabled=true", "one pod"),
        ("policy.store=memory", "leave the store unset"),
        ("policy.store=sqlite:/tmp/state.db", "leave the store unset"),
    ],
)
def test_a_volume_counts_only_if_one_pod_keeps_its_store_there(charts, value, cause):
    assert cause in refusal(charts, *ONE_POD, f"--set={value}", policy={"tools": {"pay": {"url": "http://pay"}}})


@pytest.mark.parametrize("key", ["serviceMonitor", "networkPolicy"])
def test_a_sidecar_refuses_what_only_a_deployment_has(charts, key):
    error = run("helm", "template", charts / "example", f"--set=toolmend.{key}.enabled=true").stderr
    assert f"{key} needs mode: deployment" in error


@pytest.mark.parametrize(("values", "kind"), [([], "emptyDir"), (ONE_POD, "persistentVolumeClaim")])
def test_the_default_store_is_on_a_writable_volume(charts, values, kind):
    pod = pod_of(ok("helm", "template", charts / "toolmend", *values))
    (proxy,) = pod["containers"]
    home = next(one["value"] for one in proxy["env"] if one["name"] == "XDG_STATE_HOME")
    mount = next(one for one in proxy["volumeMounts"] if one["mountPath"] == f"{home}/toolmend")
    assert kind in next(one for one in pod["volumes"] if one["name"] == mount["name"]) and not mount.get("readOnly")
    assert proxy["securityContext"]["readOnlyRootFilesystem"]
    assert pod["securityContext"].get("fsGroup") == (proxy["securityContext"]["runAsGroup"] if values else None)


@pytest.mark.parametrize("first", ["stated", "defaulted"])
def test_the_upgrade_that_the_refusal_recommends_works(charts, cluster, tmp_path, first):
    """Chart 0.1.0 left the strategy to the server's default."""
    chart, write = charts / "toolmend", "--set=policy.tools.pay.url=http://pay"
    installed = shutil.copytree(chart, tmp_path / "toolmend")
    if first == "defaulted":
        template = installed / "templates/deployment.yaml"
        template.write_text(re.sub(r"  strategy:.*\n", "", template.read_text()))
    ok("helm", cluster, "install", first, installed)
    advice = re.findall(r"--set \S+", run("helm", cluster, "upgrade", first, chart, write).stderr)
    no_surge = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "100%"}}
    for strategy in [no_surge] * (first == "defaulted") + [{"type": "Recreate"}]:
        ok("helm", cluster, "upgrade", first, chart, write, *" ".join(advice).split())
        spec = json.loads(ok("kubectl", cluster, "get", "deployment", f"{first}-toolmend", "-ojson"))["spec"]
        assert (spec["replicas"], spec["strategy"]) == (1, strategy)
    ok("helm", cluster, "upgrade", first, chart, write, "--set=redis.secretName=redis")
    ok("kubectl", cluster, "get", "persistentvolumeclaim", f"{first}-toolmend")


async def test_unchanged_sdks_get_in_with_the_agents_environment(charts, provider, monkeypatch):
    flags = ["helm", "template", charts / "example", "--set=toolmend.token.secretName=mine"]
    assert "ANTHROPIC_CUSTOM_HEADERS" not in ok(*flags)
    provider.play(answering(200, {"data": []}))
    secret = {"TOOLMEND_TOKEN": "sesame\n"}  # as a Secret that was made from a file has it
    async with Proxy(f"{provider.url}/v1", env=os.environ | secret) as proxy:
        rendered = ok(*flags, f"--set=toolmend.anthropic.enabled=true,toolmend.ports.data={proxy.port}")
        env = {}
        for one in pod_of(rendered)["containers"][0]["env"]:  # the kubelet expands only earlier variables
            value = one.get("value") or secret.get(one["name"], "key")
            env[one["name"]] = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], value)
            monkeypatch.setenv(one["name"], env[one["name"]])
        for sdk, client in ((openai, openai.AsyncOpenAI), (anthropic, anthropic.AsyncAnthropic)):
            async with client(api_key="key") as agent:
                assert agent.base_url.port == proxy.port and (await agent.models.list()).data == []
            monkeypatch.delenv(f"{sdk.__name__.upper()}_CUSTOM_HEADERS")
            async with client(api_key="key") as stranger:
                with pytest.raises(sdk.AuthenticationError):
                    await stranger.models.list()


def injected(tmp_path, capsys, manifest, *flags):
    (tmp_path / "in.json").write_text(json.dumps(manifest))
    assert main(["inject", "--image=example.com/toolmend:1", *flags, str(tmp_path / "in.json")]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("secret", ["", "redis"])
def test_inject_adds_the_charts_own_sidecar(charts, tmp_path, capsys, secret):
    values = ["image.repository=example.com/toolmend", "ports.data=18080", "ports.ops=19090"]
    flags = [f"--set=toolmend.{one}" for one in (*values, f"redis.secretName={secret}")]
    flags.append("--set-string=toolmend.image.tag=1")
    chart = pod_of(ok("helm", "template", "injected-deployment", charts / "example", *flags))
    pod = pod_of(injected(tmp_path, capsys, workload(container(), kind="Deployment"), f"--redis-secret={secret}"))
    for key in ("initContainers", "volumes", "terminationGracePeriodSeconds"):
        assert pod[key] == chart[key]


@pytest.mark.parametrize("kind", KINDS)
def test_the_server_accepts_what_inject_prints(cluster, tmp_path, capsys, kind):
    agent = container(OPENAI_BASE_URL=FROM_SECRET, ANTHROPIC_BASE_URL="http://claude")
    out = injected(tmp_path, capsys, workload(agent, kind=kind), "--redis-secret=redis")
    assert ok("kubectl", cluster, "apply", "--dry-run=server", "--validate=strict", "-f-", input=out).count("\n") == 2


@pytest.mark.parametrize(("rolling", "strategy"), [(False, "Recreate"), (True, "RollingUpdate")])
def test_replicas_with_once_are_replaced_together_unless_they_may_roll(charts, rolling, strategy):
    values = {"policy": {"tools": {"pay": {"once": True}}}, "redis": {"secretName": "redis"}, "rollingUpdate": rolling}
    rendered = ok("helm", "template", charts / "toolmend", "-f-", input=json.dumps(values))
    deployment = next(one for one in yaml.safe_load_all(rendered) if one and one["kind"] == "Deployment")
    assert deployment["spec"]["strategy"]["type"] == strategy
