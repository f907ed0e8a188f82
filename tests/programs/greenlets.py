from gevent import monkey

monkey.patch_all()

import time  # noqa: E402

import gevent  # noqa: E402
from work import steps  # noqa: E402

import tracereel  # noqa: E402


def nap(depth, seconds):
    nap(depth - 1, seconds) if depth else time.sleep(seconds)


def job(number):
    with tracereel.zone("job zone"):
        for _ in range(3):
            steps(100 * number)
            nap(number, 0.01 * number)


def victim():
    nap(0, 60)


def main():
    doomed = gevent.spawn(victim)
    jobs = [gevent.Greenlet(job, number) for number in (1, 2, 3)]
    for number, greenlet in enumerate(jobs, 1):
        greenlet.name = f"job {number}"
        greenlet.start()
    gevent.joinall(jobs, raise_error=True)
    doomed.kill()
    gevent.joinall([gevent.spawn(steps, 1) for _ in range(2000)])
    steps(7)


main()
