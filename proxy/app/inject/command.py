"""The command's input and output. It prints no manifest unless all of them could be handled."""

import codecs
import sys
from pathlib import Path

from proxy.app.inject.workloads import Settings, inject
from proxy.app.terminal import printable
from proxy.core.errors import CommandError
from proxy.server import policy_file

DEFAULT_POLICY = b"log:\n  format: json\n"  # as in the chart


def run(file: str, image: str, config: Path | None, redis_secret: str | None) -> int:
    name = "standard input" if file == "-" else file
    settings = _settings(image, config, redis_secret)
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise CommandError(f"{name}: {error.strerror}") from None
    text, notes = inject(_decoded(content, name), settings)
    sys.stdout.buffer.write(text.encode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"))
    for note in notes or [f"{name} has no workload, so nothing was changed"]:
        print(printable(note), file=sys.stderr)
    return 0


def _settings(image: str, config: Path | None, redis_secret: str | None) -> Settings:
    if image.split() != [image]:
        raise CommandError("--image needs the name of an image, such as registry.example.com/toolmend:1")
    content = policy_file.read(config) if config else DEFAULT_POLICY
    policy = policy_file.parse(content, str(config))
    if policy.can_lock_writes and not (redis_secret or policy.store_kind == "redis"):
        raise CommandError(
            "the policy can lock a write, which could run twice without Redis or a persistent volume:"
            " give --redis-secret, set store to a Redis URL, or use the chart with persistence.enabled"
        )
    return Settings(image, policy, _decoded(content, str(config)).replace("\r\n", "\n"), redis_secret)


def _decoded(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CommandError(f"{name} is not text in UTF-8; save it as UTF-8") from None
