import time


def until(condition, what="a condition", timeout_s=30):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"timed out waiting for {what}"
        # A costly question is asked less often: it takes the CPU from the work that it waits for.
        time.sleep(min(max(0.02, 8 * (now - asked_at)), 0.2))
