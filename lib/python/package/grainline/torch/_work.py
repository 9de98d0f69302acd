"""Running operations in order, on the caller's thread or behind its back."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import Error

Job = Callable[[], object]


class Work(dist.Work):
    """An operation in flight. Once it is complete, so is its result on the device, for any stream."""

    def __init__(self, results: list[Tensor], outcome: futures.Future[None] | None) -> None:
        super().__init__()
        self._results, self._outcome = results, outcome

    def is_completed(self) -> bool:
        return self._outcome is None or self._outcome.done()

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome and self._outcome.done() else None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._outcome is not None:
            try:
                self._outcome.result(timeout.total_seconds() if timeout else None)
            except futures.TimeoutError:
                raise dist.DistBackendError(f"the operation is still in flight after {timeout}") from None
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        devices = list({tensor.device for tensor in self._results if tensor.is_cuda})
        ended: torch.futures.Future[None] = torch.futures.Future(devices=devices)
        # PyTorch's C++ sees an error only if a callback raises it, and not from `set_exception`.
        future = ended.then(lambda _: self.result())
        if self._outcome is None:
            ended.set_result(None)
        else:
            self._outcome.add_done_callback(lambda _: ended.set_result(None))
        return future


class Queue:
    """Runs jobs in the order of their submission. A thread is started for the first that must not block."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, futures.Future[None]] | None] = SimpleQueue()
        self._queued = self._served = 0
        self._thread: threading.Thread | None = None
        self._submitting = threading.Lock()

    def submit(self, job: Job, results: list[Tensor], device: torch.device | None, blocking: bool) -> Work:
        """On a CUDA `device`, the job follows what is on the current stream."""
        # A future's callback runs on our thread, which could never come to a job that it waits for.
        if self._thread is not None and self._thread is threading.current_thread():
            _run(job)
            return Work(results, None)
        with self._submitting:
            if blocking and self._served == self._queued:
                _run(job)
                return Work(results, None)
            if device is not None and device.type == "cuda":
                job = partial(_on_side_stream, job, device, torch.cuda.current_stream(device).record_event())
            outcome = futures.Future[None]()
            self._queued += 1
            self._jobs.put((job, outcome))
            if self._thread is None:
                # Not an executor's, which Python would wait for before we could interrupt it.
                self._thread = threading.Thread(target=self._serve, name="grainline-torch", daemon=True)
                self._thread.start()
        work = Work(results, outcome)
        if blocking:
            work.wait()
        return work

    def close(self) -> None:
        """Returns once every job has ended."""
        if self._thread is not None and self._thread is not threading.current_thread():
            self._jobs.put(None)
            self._thread.join()
            self._thread = None

    def _serve(self) -> None:
        while item := self._jobs.get():
            try:
                _run(item[0])
            except Exception as error:
                item[1].set_exception(error)
            else:
                item[1].set_result(None)
            # Only now, since the future's callbacks may have had operations of their own to run first.
            self._served += 1
            # The job holds its tensors.
            del item


def _run(job: Job) -> None:
    try:
        job()
    except Error as error:
        raise dist.DistBackendError(str(error)) from error


def without_autograd(job: Job) -> Job:
    """As with any backend, tensors are written whether they need gradients or are only for inference."""

    def run() -> None:
        with torch.inference_mode():
            job()

    return run


@cache
def _side_stream(device: torch.device, thread: int) -> Any:
    return torch.cuda.Stream(device, priority=-1)


def _on_side_stream(job: Job, device: torch.device, ready: torch.cuda.Event) -> None:
    stream = _side_stream(device, threading.get_ident())
    with torch.cuda.stream(stream):
        if not ready.query():
            stream.wait_event(ready)
        try:
            job()
        finally:
            stream.synchronize()
