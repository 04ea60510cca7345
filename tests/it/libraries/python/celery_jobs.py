"""A Celery worker finishes the jobs that were running when the master died, or sent just after.

As `celery -A celery_jobs worker` this is the worker, and as a program it sends the jobs.
"""

import os
from pathlib import Path

from celery import Celery

import stage

app = Celery(broker=os.environ["BROKER_URL"], backend=os.environ["BROKER_URL"])


@app.task(name="double")
def double(number: int, cue: str | None = None) -> int:
    """With a cue, the job goes on running until that file exists."""
    if cue:
        Path(f"{cue}.running").touch()
        stage.until(Path(cue).exists)
    return 2 * number


if __name__ == "__main__":
    assert double.delay(21).get() == 42
    jobs = [double.delay(0, stage.cue())]
    stage.until(Path(f"{stage.cue()}.running").exists)
    jobs += [double.delay(number) for number in range(1, 10)]
    stage.until(lambda: all(job.ready() for job in jobs[1:]))

    stage.await_the_kill()

    jobs += [double.delay(number) for number in range(10, 40)]
    assert [job.get() for job in jobs] == [2 * number for number in range(40)]
    stage.passed()
