"""Tasks with confirms, results over RPC, a retry and remote control with Celery.

Usage: python3 celery_client.py URL
"""

import subprocess
import sys
import unittest

from celery import Celery

JOBS = 50
PATIENCE = 60  # seconds

check = unittest.TestCase()
url = sys.argv[1]
app = Celery("clients", broker=url, backend="rpc://")
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_acks_late=True,
    task_default_queue="celery-client",
)


@app.task(name="square")
def square(number):
    return number * number


@app.task(name="stumble", bind=True)
def stumble(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    return task.request.retries


@app.task(name="fail")
def fail():
    raise ValueError("no good")


def call_tasks():
    results = [square.delay(job) for job in range(JOBS)]
    check.assertEqual([result.get(PATIENCE) for result in results], [job * job for job in range(JOBS)])
    check.assertEqual(stumble.delay().get(PATIENCE), 2)
    with check.assertRaisesRegex(ValueError, "no good"):
        fail.delay().get(PATIENCE)
    check.assertEqual(app.control.ping(["worker@clients"], timeout=PATIENCE), [{"worker@clients": {"ok": "pong"}}])


if __name__ == "__main__":
    if sys.argv[2:] == ["worker"]:
        app.worker_main(["--quiet", "worker", "--hostname=worker@clients", "--concurrency=2", "--loglevel=CRITICAL"])
    else:
        with subprocess.Popen([sys.executable, __file__, url, "worker"]) as worker:
            try:
                call_tasks()
            finally:
                worker.terminate()
        check.assertEqual(worker.returncode, 0)
