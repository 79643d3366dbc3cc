from jobd.drivers.contract import Action, Gone, Management, Task, Verb
from jobd.wire.terms import Resources
from jobd.wire.views import Node
from tests.drivers.pbs.family import FamilyCases, commands_run, control, stage
from tests.drivers.torque.standin import Torque


class TestTorque(FamilyCases):
    stand_in = Torque
    backend = {"driver": "torque"}  # noqa: RUF012
    other_driver = "pbs"

    def test_a_server_that_keeps_no_ended_jobs(self, bench):
        stage(bench, forgets=True)
        with bench.cluster.paused():
            jobs = [bench.submit(), bench.submit()]
            bench.cancel(*jobs)
        assert bench.look(*jobs) == [Gone(native_id=job.attempt.native_id) for job in jobs]

    def test_a_node_that_gives_the_script_as_an_argument(self, bench):
        stage(bench, shell_use_argv=True)
        with bench.cluster.paused():
            job = bench.submit()
        assert bench.entry(job).script.partition("\n")[0].endswith(job.attempt.token)
        job.payload.wait_for_start()
        bench.finish(job, 3)
        assert bench.becomes(Gone, job).outcome.exit_code == 3

    def test_a_change_keeps_the_rest_of_the_request(self, bench):
        change = Action(Verb.MODIFY, resources=Resources(cpus=4, memory=1 << 30, queue="long"))
        with bench.cluster.paused():
            assert control(bench, change, bench.submit()) == [
                "qalter -l nodes=2:ppn=4:fast -l mem=2048mb 101.pbs01",
                "qmove long 101.pbs01",
            ]

    def test_nodes(self, bench):
        stage(bench, node_state="offline")
        assert bench.ask(lambda driver: driver.nodes()) == [
            Node(
                name="node1", state="drained", native_state="offline", reason="new disk", cpus=8,
                cpus_used=4, memory_bytes=2 << 20,
            )
        ]  # fmt: skip
        resume = Management(Task.RESUME_NODE, ["node1"])
        assert commands_run(bench, lambda d: d.manage(resume)) == ["pbsnodes -c -N  node1"]
