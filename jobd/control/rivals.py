"""Keeping two jobs that make the same result from running side by side."""

from collections.abc import Sequence

import anyio.lowlevel

from jobd.admission.results import Claims, own_places
from jobd.control.service import Service
from jobd.state import deeds
from jobd.supervisor.common.requests import Proposal

_BETWEEN_TURNS = 2000


async def live_claims(service: Service) -> Claims:
    """The results of all the jobs that are not confirmed gone."""
    claims = Claims()
    for count, each in enumerate(await service.store.read(deeds.live_declarers(), quick=False)):
        claims.add(own_places(each.description, each.job, each.array_index), each.job)
        if not count % _BETWEEN_TURNS:
            await anyio.lowlevel.checkpoint()
    return claims


def words_for(clash: tuple[str, int]) -> str:
    return f"job {clash[1]} also makes its result {clash[0]}, and is not confirmed gone"


async def objections(service: Service, retried: Sequence[Proposal]) -> dict[int, str]:
    """By job. Of two that are retried at once, the newer one runs."""
    reading = deeds.declarers_among([each.job for each in retried])
    if not (declarers := sorted(await service.store.read(reading), key=lambda each: -each.job)):
        return {}
    claims, found = await live_claims(service), {}
    for each in declarers:
        places = own_places(each.description, each.job, each.array_index)
        if clash := claims.clash(places):
            found[each.job] = words_for(clash)
        else:
            claims.add(places, each.job)
    return found
