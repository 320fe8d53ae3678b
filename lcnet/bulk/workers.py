"""Running a job on every batch, in this process or on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from lcnet.bulk.batches import Batch
from lcnet.evaluator import Evaluator, load
from lcnet.files import StrPath
from lcnet.pipeline import executor_for, map_ahead

Result = TypeVar("Result")
Job = Callable[[Evaluator, Batch], Result]  # For a cluster, a function of an lcnet module, or a partial of one.


class Runner(Protocol):
    def __call__(self, job: Job[Result], batches: Iterable[Batch]) -> Iterator[list[Result]]:
        """For each batch in order, the job's result with each net."""


@contextmanager
def start_workers(
    nets: Sequence[StrPath | None], keywords: Mapping[str, Any], ray: str | None = None
) -> Iterator[Runner]:
    """Load the nets with the keywords of `lcnet.load`: here, or on the cluster whose address is `ray`."""
    if ray is not None:
        from lcnet.bulk.cluster import ray_workers

        with ray_workers(ray, nets, keywords) as run_there:
            yield run_there
        return
    evaluators = [load(net, **keywords) for net in nets]
    depth = evaluators[0].batches_out

    def run_here(job: Job[Result], batches: Iterable[Batch]) -> Iterator[list[Result]]:
        return map_ahead(executor, lambda batch: [job(evaluator, batch) for evaluator in evaluators], batches, depth)

    with executor_for(depth) as executor:  # A GPU goes on scoring while this thread reads and writes.
        yield run_here
