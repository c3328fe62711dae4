"""A long step shows progress where standard error is a log."""

import threading

from fairmap.cli import console


def test_a_log_gets_a_line_for_the_running_task(monkeypatch):
    lines, has_line = [], threading.Event()

    def record(line):
        lines.append(line)
        if "Mapping" in line:
            has_line.set()

    def command():
        console.progress_listener.get()("Mapping", 2000, 5000)
        assert has_line.wait(30)

    monkeypatch.setattr(console, "_SECONDS_A_LINE", 0.01)
    monkeypatch.setattr(console, "print_message", record)
    console.guarded(command)()
    assert lines[-1].endswith("s] Mapping, 2,000 of 5,000")
