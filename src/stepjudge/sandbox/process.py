"""No isolation: for a file that you wrote yourself."""

import sys

from stepjudge.sandbox import local, network
from stepjudge.sandbox.base import Sandbox, SandboxInstance, Spec, scratch_environment


class ProcessSandbox(Sandbox):
    name = "process"
    isolates = False

    def obstacle(self) -> str | None:
        return None

    def shaping_obstacle(self) -> str | None:
        return local.shaping_obstacle()

    def isolation_obstacle(self) -> str | None:
        return "that needs the docker or the bubblewrap sandbox"

    def start(self, spec: Spec) -> SandboxInstance:
        scratch = spec.folder / "scratch"
        scratch.mkdir()
        mounts = {name: str(path) for name, path in spec.mounts[0].items()}
        command = [sys.executable, "-P", "-m", spec.module]
        own_network = spec.link.kind == "shaped"
        return local.LocalInstance(
            spec,
            network.in_private_network(spec.link, command) if own_network else command,
            scratch_environment(str(scratch), mounts) | spec.environment,
            own_network=own_network,
        )
