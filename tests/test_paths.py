import pytest

from stepjudge import paths


@pytest.mark.parametrize(
    ("data", "folder"), [("", ".local/share"), ("{home}/data", "data"), ("~/data", "data")]
)
def test_the_default_state_folder_never_moves(data, folder, tmp_path, monkeypatch):
    """A systemd unit leaves a ~ as it is, and the database must still be found there."""
    monkeypatch.delenv("STEPJUDGE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", data.format(home=tmp_path))
    assert paths.home() == tmp_path / folder / "stepjudge"
