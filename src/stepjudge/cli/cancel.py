"""`stepjudge cancel`."""

from stepjudge.cli import common
from stepjudge.cli.submit import miner_client
from stepjudge.contract.text import plain


def cancel(
    identity: common.Id, url: common.Url = common.DEFAULT_URL, as_json: common.Json = False
) -> None:
    """Withdraw a submission of yours that has no result yet. Your wait stands.

    Exit 0: cancelled. 1: it has a result. 2: usage. 3: the validator's fault.
    """
    with common.reporting(as_json):
        view = miner_client(url).cancel(identity)
    print(view.model_dump_json() if as_json else plain(f"{view.submission_id} is cancelled."))
