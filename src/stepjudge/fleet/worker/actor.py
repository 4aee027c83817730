"""The worker as Ray runs it. Whoever can call it can run any code there, so it refuses no job."""

from stepjudge.contract.errors import Failure
from stepjudge.fleet.worker.jobs import Worker
from stepjudge.fleet.worker.messages import Order


class WorkerActor:
    def __init__(self) -> None:
        self._worker = Worker()

    def call(self, method: str, *arguments: str) -> tuple[object, tuple[str, str] | None]:
        """An answer, or a refusal's code and message. Ray would wrap an exception in its own."""
        try:
            if method == "post":
                self._worker.post(Order.parse(*arguments))
            elif method == "progress":
                return self._worker.progress(*arguments).model_dump_json(), None
            elif method == "stop":
                return self._worker.stop(*arguments), None
            return self._worker.busy(), None
        except Failure as failure:
            return None, (failure.code, failure.message)
