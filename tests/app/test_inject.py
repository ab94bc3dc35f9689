import json

import pytest
import yaml

from proxy.app.cli import main
from proxy.server import policy_file
from tests.rig import ROOT
from tests.rig.manifests import FROM_SECRET, KINDS, container, workload

HERE, VLLM = "http://127.0.0.1:18080", "http://vllm:8000/v1"
ROUTED = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{HERE}/v1")
HIDDEN = container() | {"envFrom": [{"secretRef": {"name": "s"}}]}
SERVICE = "# mine\napiVersion: v1\nkind:   Service   # é\nmetadata: {name: 'a'}\n"
POD = """# Source: agent.yaml
apiVersion: v1
kind: Pod
metadata: {name: a, namespace: "n", labels: {a: "y", b: '1e3', c: 2024-01-01, d: !!str y}}
spec:
  containers:
  - &agent
    name: a
    env: [{name: OPENAI_BASE_URL, value: "http://vllm:8000/v1"}]
  - {<<: *agent, name: b}
  volumes: [{name: v, secret: {defaultMode: 0o440}}]
"""


@pytest.fixture
def inject(tmp_path, capsysbinary):
    def run(given, *flags, policy=None, status=0):
        (tmp_path / "in").write_bytes(given if isinstance(given, bytes) else json.dumps(given).encode())
        (tmp_path / "policy").write_text(policy or "")
        flags += ("--config", str(tmp_path / "policy")) if policy else ()
        assert main(["inject", "--image", "toolmend:1", *flags, str(tmp_path / "in")]) == status
        out, err = capsysbinary.readouterr()
        assert not (status and out)
        return err.decode() if status else out

    return run


def env_of(one):
    return {entry["name"]: entry.get("value") or entry["valueFrom"] for entry in one["env"]}


def parts(out):
    """The sidecar's variables, each other container's, and the policy."""
    pod, config_map = yaml.safe_load_all(out)
    policy = policy_file.parse(config_map.get("data", config_map.get("stringData"))["policies.yaml"].encode(), "policy")
    return env_of(pod["spec"]["initContainers"][0]), list(map(env_of, pod["spec"]["containers"])), policy


def test_each_kind_in_a_list_gets_its_own_config_map_once(inject):
    out = inject({"apiVersion": "v1", "kind": "List", "items": [workload(container(), kind=kind) for kind in KINDS]})
    listed, *config_maps = yaml.safe_load_all(out)
    assert len({one["metadata"]["name"] for one in config_maps}) == len(KINDS)
    assert all(one["metadata"]["name"] in str(item) for one, item in zip(config_maps, listed["items"], strict=True))
    assert inject(out) == out


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_other_documents_keep_their_bytes_and_values_their_spelling(inject, start, newline):
    before, after = f"{start}{SERVICE}---\n# Source: agent.yaml\n", f"--- # next\n{SERVICE}...\n---\n"
    out = inject((before + POD + after).replace("\n", newline).encode()).decode()
    assert out.startswith(before.replace("\n", newline)) and out.endswith(after.replace("\n", newline))
    assert out.count("\n") == out.count(newline) and out.count(f"{HERE}/v1") == 4
    assert all(spelt in out for spelt in ('a: "y"', "b: '1e3'", "c: 2024-01-01", 'd: "y"', "defaultMode: 0o440"))
    assert out.count('namespace: "n"') == 2 and len(list(yaml.safe_load_all(out))) == 5


def test_a_document_may_start_on_the_line_of_its_marker(inject):
    line = f"--- {json.dumps(workload(container()))} # note\n"
    assert [one["kind"] for one in yaml.safe_load_all(inject(line.encode() * 2))] == ["Pod", "ConfigMap"] * 2


@pytest.mark.parametrize(
    ("given", "upstream", "now"),
    [
        ({}, None, ROUTED),
        ({"OPENAI_API_BASE": VLLM}, VLLM, ROUTED),
        ({"OPENAI_BASE_URL": FROM_SECRET}, FROM_SECRET, ROUTED),
        ({"ANTHROPIC_BASE_URL": "http://vllm:8000/"}, VLLM, {"ANTHROPIC_BASE_URL": HERE}),
        ({"ANTHROPIC_BASE_URL": VLLM}, VLLM, {"ANTHROPIC_BASE_URL": f"{HERE}/v1"}),
        ({"ANTHROPIC_API_URL": VLLM}, VLLM, dict.fromkeys(("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"), f"{HERE}/v1")),
        ({"AZURE_OPENAI_ENDPOINT": "http://vllm:8000/"}, VLLM, {"AZURE_OPENAI_ENDPOINT": HERE}),
        ({"AZURE_OPENAI_ENDPOINT": FROM_SECRET}, FROM_SECRET, {"AZURE_OPENAI_ENDPOINT": HERE}),
        ({"ANTHROPIC_AUTH_TOKEN": "k"}, "https://api.anthropic.com/v1", {"ANTHROPIC_BASE_URL": HERE}),
    ],
)
def test_the_old_base_url_becomes_the_upstream(inject, given, upstream, now):
    sidecar, (agent,), _ = parts(inject(workload(container(**given))))
    assert (sidecar.get("TOOLMEND_UPSTREAM"), agent) == (upstream, given | now)


def test_each_container_keeps_its_own_provider(inject):
    pod = workload(container("a", OPENAI_BASE_URL=VLLM), container("b", OPENAI_BASE_URL=FROM_SECRET), container("c"))
    sidecar, agents, policy = parts(inject(pod, policy="mode: shadow\nupstreams:\n"))
    assert agents == [dict.fromkeys(ROUTED, f"{HERE}/to/upstream-2/v1"), ROUTED, {}]
    assert (sidecar["TOOLMEND_UPSTREAM"], policy.upstreams["upstream-2"].base_url) == (FROM_SECRET, VLLM)
    assert policy.mode == "shadow"


def test_the_pods_own_ports_are_avoided(inject):
    out = inject(workload(container() | {"ports": [{"containerPort": 18080}], "args": ["--metrics=:19090"]}))
    assert b"--port=18081" in out and b"--ops-port=19091" in out and b"127.0.0.1:18081/v1" in out


def test_the_sidecar_gets_the_variables_that_it_needs(inject):
    policy = "mcp: {shop: {url: 'http://shop', headers: {Authorization: 'Bearer ${SHOP}'}}}"
    needed = {"SHOP": FROM_SECRET, "ALL_PROXY": "http://egress", "NO_PROXY": "127.0.0.1"}
    sidecar = parts(inject(workload(container(**needed, OTHER="x")), "--redis-secret=r", policy=policy))[0]
    assert needed.items() < sidecar.items() and "OTHER" not in sidecar
    assert "needs SHOP" in inject(workload(container()), "--redis-secret=r", policy=policy, status=2)


@pytest.mark.parametrize("rule", ["idempotency_arg: key", "once: true", "url: 'http://pay'"])
def test_a_keyed_write_needs_redis(inject, rule):
    pod, policy = workload(container()), f"tools: {{pay: {{{rule}}}}}\n"
    assert "without Redis" in inject(pod, policy=policy, status=2)
    assert parts(inject(pod, policy=f"{policy}store: redis://redis"))[2].store_kind == "redis"
    assert parts(inject(pod, "--redis-secret=llm", policy=policy))[0]["TOOLMEND_STORE"] == FROM_SECRET


@pytest.mark.parametrize(
    "policy", [(ROOT / "policies.yaml").read_text(), "upstream: {base_url: 'https://api.openai.com/v1'}"]
)
def test_a_policy_with_the_default_upstream_says_nothing_of_a_hidden_url(inject, policy):
    assert "from envFrom" in inject(workload(HIDDEN), policy=policy, status=2)


def test_openais_key_does_not_go_to_the_policys_anthropic(inject):
    pod = workload(container(OPENAI_API_KEY="o", ANTHROPIC_API_KEY="a"))
    _, (agent,), policy = parts(inject(pod, policy="upstream: {base_url: 'https://api.anthropic.com/v1'}"))
    assert (agent["ANTHROPIC_BASE_URL"], agent["OPENAI_BASE_URL"]) == (HERE, f"{HERE}/to/upstream-2/v1")
    assert policy.upstreams["upstream-2"].base_url == "https://api.openai.com/v1"


def test_a_container_that_asks_no_model_can_be_skipped(inject):
    pod = workload(HIDDEN, container("b", OPENAI_BASE_URL=VLLM))
    pod["metadata"]["annotations"] = {"toolmend/skip": "agent, logs"}
    assert parts(inject(pod))[1] == [{}, ROUTED]


def test_jobs_with_one_prefix_get_a_policy_each(inject):
    job = workload(container(), kind="Job") | {"metadata": {"generateName": "nightly-"}}
    _, *policies = yaml.safe_load_all(inject({"apiVersion": "v1", "kind": "List", "items": [job, job]}))
    assert len({one["metadata"]["name"] for one in policies}) == 2


@pytest.mark.parametrize(
    "policy",
    [
        "store: redis://:hush@redis",
        "# store: rediss://me:hush@redis",
        "mcp: {a: {url: 'http://a', headers: {X-Key: hush}}}",
    ],
)
def test_a_policy_that_may_hold_a_credential_goes_into_a_secret(inject, policy):
    pod, holder = yaml.safe_load_all(inject(workload(container()), "--redis-secret=r", policy=policy))
    assert holder["kind"] == "Secret" and "hush" not in str(pod)
    assert pod["spec"]["volumes"][0]["secret"] == {"secretName": holder["metadata"]["name"]}


def test_an_opted_out_workload_and_a_foreign_kind_are_left_alone(inject):
    opted_out = workload(container()) | {"metadata": {"name": "db", "annotations": {"toolmend/inject": "false"}}}
    for one in (opted_out, workload(container(), kind="Job") | {"apiVersion": "batch.volcano.sh/v1alpha1"}):
        assert inject(one) == json.dumps(one).encode()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (workload(container("a"), container("b")), "Pod injected: can't tell which container"),
        (workload(HIDDEN), "from envFrom"),
        (workload(HIDDEN, container("b", OPENAI_BASE_URL=VLLM)), "toolmend/skip"),
        (workload(HIDDEN, initContainers=[container("b", OPENAI_BASE_URL=VLLM)]), "which container"),
        (workload(container(CLAUDE_CODE_USE_BEDROCK="1")), "would bypass"),
        (workload(container(AZURE_OPENAI_API_KEY="k")), "AZURE_OPENAI_ENDPOINT"),
        (workload(container(ALL_PROXY="socks5://egress", NO_PROXY="127.0.0.1")), "SOCKS"),
        (workload(container(OPENAI_BASE_URL="http://$(HOST)/v1")), "refers to another variable"),
        (workload(container(OPENAI_BASE_URL="http://me:hush@llm/v1")), "no credentials"),
        (workload(container(ANTHROPIC_BASE_URL=FROM_SECRET)), "ends in /v1"),
        (workload(container(OPENAI_BASE_URL=FROM_SECRET), container("b", OPENAI_API_KEY="k")), "second provider"),
        (workload(container(HTTP_PROXY="http://egress")), "NO_PROXY"),
        (workload(container(), hostNetwork=True), "hostNetwork"),
        (workload(container(), volumes=[{"name": "toolmend-state"}]), "volume name"),
        (workload(), "no containers"),
        (workload("agent"), "a list under containers"),
        (b"a: [", "not YAML"),
        (b"a: &a [*a]", "alias"),
        (b"a: {{ .Values.a }}", "template"),
        ("a: b".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_it_cannot_know_is_refused_in_one_line(inject, given, cause):
    error = inject(given, status=2)
    assert cause in error and error.count("\n") == 1 and "hush" not in error
