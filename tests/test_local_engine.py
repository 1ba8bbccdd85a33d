import threading
import time

import pytest

from hsiscale.engines.local import LocalEngine


def threads_of_one_job():
    both = threading.Barrier(2)

    def task(_):
        both.wait(30)
        return threading.current_thread()

    return set(LocalEngine(2, "cpu").map(task, range(2)))


def test_later_jobs_run_on_the_same_threads():
    assert threads_of_one_job() == threads_of_one_job()


def test_a_job_inside_a_job_has_threads_of_its_own():
    def outer(count):
        return sum(LocalEngine(1, "cpu").map(abs, range(count)))

    assert list(LocalEngine(1, "cpu").map(outer, [4])) == [6]


def test_no_task_is_running_once_an_error_is_raised():
    started, ended = [], []

    def task(number):
        if number == 1:
            raise ValueError(number)
        started.append(number)
        time.sleep(0.05)
        ended.append(number)

    with pytest.raises(ValueError, match="1"):
        list(LocalEngine(2, "cpu").map(task, range(50)))
    assert sorted(started) == sorted(ended)
    assert len(started) < 10
