import threading

from beltgrade_trainer.runtime import repeating


def test_a_job_goes_on_after_any_error_and_stops_on_leaving(monkeypatch, caplog):
    monkeypatch.setattr(repeating, "RETRY_S", 0)
    steps, recovered = [], threading.Event()

    def step():
        steps.append(threading.current_thread())
        if len(steps) == 1:
            raise ValueError("unforeseen")
        recovered.set()

    with repeating.repeating("webhooks", step, 0.01):
        assert recovered.wait(60)
    assert not steps[0].is_alive() and "unforeseen" in caplog.text
