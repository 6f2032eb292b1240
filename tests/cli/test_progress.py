import logging

from bqsync.cli.progress import Tracker, showing_progress
from bqsync.model.results import Progress


def test_a_pipe_hears_of_each_phase_and_then_now_and_again(caplog):
    caplog.set_level(logging.INFO, "bqsync")
    seconds = 0
    tracker = Tracker(lambda: seconds)
    for seconds, progress in [  # noqa: B007 - the tracker's clock reads it
        (0, Progress("reading", 1, 2)),
        (100, Progress("writing", 0, 40, 0, 4096)),
        (101, Progress("writing", 1, 40, 100, 4096)),
        (160, Progress("writing", 10, 40, 1024, 4096)),
    ]:
        tracker.log(progress)
    assert caplog.messages == [
        "Reading",
        "Writing: 0/40 objects, 0 B/4.0 KiB",
        "Writing: 10/40 objects, 1.0 KiB/4.0 KiB, 3 min left",
    ]


def test_the_live_line_fits_80_columns_and_respects_no_color(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COLUMNS", "80")
    with showing_progress(live=True) as on_progress:
        on_progress(Progress("comparing", 1234, 5000, 999 * 2**30, 1000 * 2**30))
    out, err = capsys.readouterr()
    assert out == ""
    assert "1,234/5,000 objects, 999.0 GiB/1000.0 GiB" in err
    assert "\x1b[36m" not in err
