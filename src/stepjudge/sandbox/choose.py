"""Picking a sandbox, and the link that it can give."""

from collections.abc import Callable

from stepjudge.contract.errors import ErrorCode
from stepjudge.hparams.link import UNTHROTTLED, Link
from stepjudge.hparams.settings import Hparams
from stepjudge.protocol.messages import Device
from stepjudge.sandbox.base import Sandbox
from stepjudge.sandbox.bubblewrap import BubblewrapSandbox
from stepjudge.sandbox.docker import DockerSandbox
from stepjudge.sandbox.process import ProcessSandbox

SANDBOXES: tuple[type[Sandbox], ...] = (DockerSandbox, BubblewrapSandbox, ProcessSandbox)


def choose_sandbox(name: str, device: Device, notify: Callable[[str], None]) -> Sandbox:
    """`auto` takes the first that is usable."""
    candidates = [kind(device) for kind in SANDBOXES if name in ("auto", kind.name)]
    if not candidates:
        names = ", ".join(kind.name for kind in SANDBOXES)
        raise ErrorCode.invalid_option(f"There is no sandbox {name!r}. Use auto, {names}.")
    obstacles = []
    for sandbox in candidates:
        if obstacle := sandbox.obstacle():
            obstacles.append(f"The {sandbox.name} sandbox can't run here: {obstacle}.")
            if name == "auto" and sandbox.was_set_up():
                notify(obstacles.pop())
            continue
        if not sandbox.isolates:
            warning = "The process sandbox has no isolation: run only files that you trust."
            notify(" ".join([warning, *obstacles]))
        return sandbox
    raise candidates[0].failure_code(" ".join(obstacles))


def choose_link(sandbox: Sandbox, hparams: Hparams, notify: Callable[[str], None]) -> Link:
    wanted = Link.parse(hparams.link)
    if wanted.isolated and (obstacle := sandbox.isolation_obstacle()):
        wanted = wanted.shared_by(hparams.ranks)
        notify(f"The ranks can't be isolated, so they share a sandbox and {wanted}: {obstacle}.")
    if wanted.kind == "shaped" and (obstacle := sandbox.shaping_obstacle()):
        notify(f"This run is unthrottled, since the link can't be shaped: {obstacle}.")
        return UNTHROTTLED
    return wanted
