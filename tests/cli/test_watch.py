import json
import signal
import subprocess

from tests.support import STEPJUDGE, submission


def test_each_save_is_judged_in_a_sandbox_that_was_started_before_it(tmp_path):
    (file := tmp_path / "train.py").write_text("import socket")
    command = [*STEPJUDGE, "run", file, "--hparams", "tiny", "--watch", "--json"]
    command = ["env", "--default-signal=INT", *command]  # A background job inherits it ignored.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as watch:

        def after_saving(text):
            next(line for line in watch.stderr if line.startswith("Waiting for"))
            file.unlink()  # As some editors do.
            file.write_text(text)
            return json.loads(watch.stdout.readline())

        try:
            assert not json.loads(watch.stdout.readline())["success"]
            assert after_saving("def (")["error_code"] == "syntax_error"
            verdict = after_saving(submission())
            assert verdict["success"], verdict["error"]
            assert "start" not in verdict["diagnostics"]["phases"]
            assert verdict["diagnostics"]["season"] and verdict["diagnostics"]["ranked"]
            assert "ZeroDivisionError" in after_saving(submission("1 / 0"))["error"]
        finally:
            watch.send_signal(signal.SIGINT)
        assert "Traceback" not in watch.communicate()[1]
