"""Taking a changed policy file into a running proxy."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from proxy.core.policy.settings import Policy
from proxy.runtime import Runtime
from proxy.server import policy_file


class Reloader:
    """It compares the file's content, which also notices the symlink swap of a ConfigMap."""

    def __init__(
        self,
        runtime: Runtime,
        path: Path,
        content: bytes,
        overrides: Mapping[policy_file.Where, tuple[str, str]],
        check: Callable[[Policy], None],
    ):
        self._runtime, self._path, self._overrides = runtime, path, overrides
        self._check = check  # raises PolicyError for a policy that this proxy must not serve
        self._taken: bytes | str = content  # or why there is none
        self._seen: bytes | str = content

    async def poll(self, now: bool = False) -> None:
        """A change is taken once it has been the same twice, so that a half-written file is not."""
        content: bytes | str
        try:
            content = await asyncio.to_thread(policy_file.read, self._path)
        except policy_file.CannotReadNow:
            return
        except policy_file.PolicyError as error:
            content = str(error)
        settled, self._seen = content == self._seen, content
        if now or (settled and content != self._taken):
            self._taken = content
            await self._take(content)

    async def _take(self, content: bytes | str) -> None:
        runtime, say = self._runtime, self._runtime.telemetry.log.say
        try:
            if isinstance(content, str):
                raise policy_file.PolicyError(content)
            new = await asyncio.to_thread(
                policy_file.parse, content, str(self._path), self._overrides, may_be_empty=False
            )
            self._check(new)
        except policy_file.PolicyError as error:
            runtime.telemetry.policy_valid = False
            for line in str(error).splitlines():
                say(f"the old policy stays in force: {line}", "error")
            return
        fixed = policy_file.needing_restart(runtime.policy, new)
        for key in fixed:
            say(f"a change of '{key}' needs a restart; the old value stays in force", "warning")
        kept = {key: getattr(runtime.policy if key in fixed else new, key) for key in type(new).model_fields}
        runtime.adopt(type(new).model_construct(**kept))
        runtime.telemetry.policy_valid = True
        for doubt in policy_file.doubts(new):
            say(doubt, "warning")
        say(f"reloaded {self._path}; the mode is {new.mode}")
