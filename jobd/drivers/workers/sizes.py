"""What a worker of a given size can take."""

from msgspec.json import encode

from jobd.wire.terms import Resources
from jobd.wire.units import format_duration, format_size


def margin_of(time_limit: float | None) -> float:
    """With less than this left of its time, a worker starts no more jobs."""
    return min((time_limit or 0) / 10, 300)


def excess(wanted: Resources, has: Resources, margin: float) -> str | None:
    """Why a job is too large or too long for such a worker, if it is."""
    if wanted.all_cpus > has.all_cpus:
        return f"it asks for {wanted.all_cpus} CPUs, and a worker has {has.all_cpus}"
    if has.memory and (wanted.memory or 0) > has.memory:
        asked = format_size(wanted.memory or 0)
        return f"it asks for {asked} of memory, and a worker has {format_size(has.memory)}"
    if wanted.gpus > has.gpus:
        asked = "1 GPU" if wanted.gpus == 1 else f"{wanted.gpus} GPUs"
        return f"it asks for {asked}, and a worker has {has.gpus or 'none'}"
    if has.time_limit and (wanted.time_limit or 0) > (most := has.time_limit - margin):
        asked = format_duration(wanted.time_limit or 0)
        return f"it asks for {asked}, and a worker has time for {format_duration(most)}"
    return None


def as_told(has: Resources) -> str:
    """For the worker itself, when it is sent: a hook, a retry or `modify` may have changed it."""
    size = {"cpus": has.all_cpus, "memory": has.memory, "gpus": has.gpus}
    time = {"time_limit": has.time_limit, "margin": margin_of(has.time_limit)}
    return encode({**size, **time}).decode()
