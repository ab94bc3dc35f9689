"""The variables that client libraries read, for `run` and `inject`. A test holds the chart to the same ones.

Another variable is an entry here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from proxy.http.hosts import host_of


@dataclass(frozen=True)
class Api:
    vendor_url: str  # where a client goes when nothing names an upstream; empty if it can't go anywhere
    url_variables: tuple[str, ...]  # the agent always gets these; the first is the vendor's own
    stronger_variables: tuple[str, ...]  # these beat the others in some library, so they are replaced where set
    key_variables: tuple[str, ...]
    header_variable: str
    client_adds_v1: bool

    @property
    def variables(self) -> tuple[str, ...]:
        return *self.url_variables, *self.stronger_variables

    def has_key(self, environment: Mapping[str, object]) -> bool:
        return any(environment.get(name) for name in self.key_variables)

    def upstream_of(self, value: str) -> str:
        url = value.strip().rstrip("/")
        return url.removesuffix("/v1") + "/v1" if self.client_adds_v1 else url

    def value_for(self, base_url: str, old_value: str) -> str:
        """The Vercel AI SDK wants Anthropic's URL with /v1, so a value that had it keeps it."""
        keeps_v1 = not self.client_adds_v1 or old_value.rstrip("/").endswith("/v1")
        return base_url if keeps_v1 else base_url.removesuffix("/v1")


OPENAI = Api(
    vendor_url="https://api.openai.com/v1",
    url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),  # LlamaIndex reads only the second
    stronger_variables=(),
    key_variables=("OPENAI_API_KEY",),
    header_variable="OPENAI_CUSTOM_HEADERS",
    client_adds_v1=False,
)
ANTHROPIC = Api(
    vendor_url="https://api.anthropic.com/v1",
    url_variables=("ANTHROPIC_BASE_URL",),
    stronger_variables=("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),  # LangChain's, and LiteLLM's
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    header_variable="ANTHROPIC_CUSTOM_HEADERS",
    client_adds_v1=True,
)
AZURE = Api(
    vendor_url="",
    url_variables=("AZURE_OPENAI_ENDPOINT",),
    stronger_variables=("AZURE_API_BASE",),  # LiteLLM's
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "AZURE_API_KEY"),
    header_variable=OPENAI.header_variable,
    client_adds_v1=True,  # it adds /openai/, before which the proxy takes /v1 off again
)
APIS = (OPENAI, ANTHROPIC, AZURE)
# With one of these, Claude Code goes to a cloud whose API the proxy doesn't speak.
_OTHER_CLOUD = re.compile(r"CLAUDE_CODE_USE_\w*(?:BEDROCK|VERTEX|FOUNDRY|MANTLE|AWS|GOOGLE|AZURE|GATEWAY)\w*")


def vendor_at(url: str) -> Api | None:
    return next((api for api in APIS if api.vendor_url and url and host_of(url) == host_of(api.vendor_url)), None)


def other_cloud_in(environment: Mapping[str, object]) -> str:
    """The variable that chooses one, if any."""
    chosen = (name for name, value in environment.items() if str(value).lower() in ("1", "true", "yes", "on"))
    return next(filter(_OTHER_CLOUD.fullmatch, chosen), "")
