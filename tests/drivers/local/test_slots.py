from jobd.drivers.local.slots import Need, Share, Slots, Ticket


def queue(slots, job, cpus=1, memory=0, gpus=0, priority=0, rank=0, user="ann"):
    slots.add(Ticket(-rank, -priority, job, "t", Need(cpus, memory, gpus), user))


def start_all(slots):
    shares = {}
    while ticket := slots.next_to_start():
        slots.remove(ticket)
        shares[ticket.job] = slots.share_for(ticket)
        slots.occupy(shares[ticket.job])
    return shares


def test_higher_priority_goes_first_and_then_the_lower_id():
    slots = Slots(3, 100, ())
    for job, priority in ((4, 0), (3, 0), (9, 5), (1, -1)):
        queue(slots, job, priority=priority)
    assert list(start_all(slots)) == [9, 3, 4]


def test_small_jobs_do_not_starve_a_big_one():
    slots = Slots(2, 100, ())
    for job, cpus in ((1, 1), (2, 2), (3, 1)):
        queue(slots, job, cpus)
    shares = start_all(slots)
    assert list(shares) == [1]
    assert slots.why_waiting(Need(2, 0, 0)) == "waiting for CPUs"
    assert "behind a job" in slots.why_waiting(Need(1, 0, 0))

    slots.release(shares[1])
    assert list(start_all(slots)) == [2]


def test_what_the_blocked_job_does_not_need_goes_to_others():
    slots = Slots(4, 100, ("a",))
    queue(slots, 1, gpus=1)
    queue(slots, 2, gpus=1, memory=60)
    queue(slots, 3, memory=50)
    for job in (4, 5, 6):
        queue(slots, job)
    assert list(start_all(slots)) == [1, 4, 5]


def test_each_device_goes_to_one_job():
    slots = Slots(8, 100, ("a", "b", "c"))
    for job, gpus in ((1, 1), (2, 2), (3, 1)):
        queue(slots, job, gpus=gpus)
    shares = start_all(slots)
    assert {job: share.devices for job, share in shares.items()} == {1: ("a",), 2: ("b", "c")}
    slots.release(shares[2])
    assert start_all(slots)[3].devices == ("b",)


def test_a_share_from_larger_settings_is_counted_and_then_forgotten():
    slots, old = Slots(2, 100, ("a",)), Share(4, 400, ("a", "gone"), "ann")
    slots.occupy(old)
    for job in (1, 2):
        queue(slots, job, gpus=1)
    assert not start_all(slots)
    slots.release(old)
    assert list(start_all(slots)) == [1]


def test_rank_decides_between_users_and_priority_only_within_one():
    slots = Slots(4, 100, ())
    queue(slots, 1, user="bob")
    queue(slots, 2, priority=5)
    queue(slots, 3, priority=9)
    queue(slots, 4, rank=1, user="eve")
    assert list(start_all(slots)) == [4, 1, 3, 2]


def test_the_user_who_holds_least_goes_next():
    slots = Slots(6, 100, ())
    slots.occupy(Share(3, 0, (), "ann"))
    for job in range(1, 9):
        queue(slots, job, user="ann" if job < 5 else "bob")
    assert list(start_all(slots)) == [5, 6, 7]


def test_users_take_turns_at_a_single_slot():
    slots, order = Slots(1, 100, ()), []
    for job in range(1, 7):
        queue(slots, job, user="ann" if job < 5 else "bob")
    while shares := start_all(slots):
        order += shares
        slots.release(shares[order[-1]])
    assert order == [1, 5, 2, 6, 3, 4]
