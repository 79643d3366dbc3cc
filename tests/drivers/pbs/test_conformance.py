import pytest

from jobd.drivers.contract import Action, Ending, Gone, PartlyRefused, Present, Verb
from jobd.wire.terms import Resources
from tests.drivers.pbs.family import FamilyCases, commands_run, control, stage
from tests.drivers.pbs.standin import Pbs


class TestPbs(FamilyCases):
    stand_in = Pbs
    backend = {"driver": "pbs"}  # noqa: RUF012
    other_driver = "torque"
    has_fixed_mark = False

    def test_a_job_that_the_listing_leaves_out_is_found_by_id(self, bench):
        with bench.cluster.paused():
            job = bench.submit()
            stage(bench, unlisted=[job.place[0]])
            assert isinstance(bench.look(job)[0], Present)
            bench.cancel(job)
            assert bench.entry(job).cancelled

    def test_history_explains_many_ends_with_one_question_asked_once(self, bench):
        stage(bench, history=True)
        bench.listing()
        with bench.cluster.paused():
            jobs = [bench.submit(), bench.submit()]
            bench.cancel(*jobs)
        attempts = bench.tracked(*jobs)
        ids = " ".join(attempt.native_id for attempt in attempts)

        asked = commands_run(bench, lambda driver: driver.observe(attempts))
        assert asked[1:] == [f"qstat -f -w -t -x -E {ids}"]
        assert len(commands_run(bench, lambda driver: driver.observe(attempts))) == 1
        assert [seen.outcome.ending for seen in bench.look(*jobs)] == [Ending.CANCELLED] * 2

    def test_history_that_has_been_turned_off_hides_nothing(self, bench):
        stage(bench, history=True)
        bench.listing()
        with bench.cluster.paused():
            ended, unlisted = bench.submit(), bench.submit()
            bench.cancel(ended)
            stage(bench, history=False, unlisted=[unlisted.place[0]])
            assert list(map(type, bench.look(ended, unlisted))) == [Gone, Present]

    def test_subjobs_are_cancelled_in_ranges_and_changed_only_together(self, bench):
        with bench.cluster.paused():
            jobs = bench.submit_array(5)
            cancel = control(bench, Action(Verb.CANCEL), jobs[0], jobs[1], jobs[3])
            assert cancel == ["qdel 101[0-1].pbs01 101[3].pbs01"]

            more = Action(Verb.MODIFY, resources=Resources(cpus=4, time_limit=60))
            with pytest.raises(PartlyRefused, match="only all together"):
                control(bench, more, jobs[2])
            assert control(bench, more, jobs[2], jobs[4]) == [
                "qalter -l select=1:ncpus=4:mem=1gb -l walltime=60 101[].pbs01"
            ]
