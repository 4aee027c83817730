import json

from typer.testing import CliRunner

from stepjudge.cli.main import app as commands


def test_only_its_miner_cancels_a_file_and_its_code_stays_withheld(competition, api, token):
    judged, waiting = competition.enter("ada", 10, 10), competition.submit("ada")
    route = f"/api/submissions/{waiting}/cancel"
    assert api.post(route).status_code == 401
    assert api.post(route, headers=token("bob")).json()["error_code"] == "not_yours"
    assert competition.view(waiting).queue_position == 1

    def command(*arguments):
        miner = {"STEPJUDGE_TOKEN": competition.tokens["ada"], "STEPJUDGE_URL": str(api.base_url)}
        done = CliRunner().invoke(commands, [*arguments, "--json"], env=miner)
        return done.exit_code, json.loads(done.stdout)["error_code"]

    assert command("cancel", waiting) == command("cancel", waiting) == (0, "cancelled")
    assert command("status", waiting, "--wait") == (1, "cancelled")
    assert command("cancel", judged) == (1, "already_judged")
    assert command("cancel", "no/such") == (2, "not_found")
    assert api.get(f"/api/submissions/{waiting}/code").status_code == 403
    assert competition.idle()
