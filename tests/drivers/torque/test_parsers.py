"""The forms here are taken from Torque's source, and not from a server."""

import re

import pytest

from jobd.drivers.contract import DriverError, Ending, Lasting
from jobd.drivers.pbsfamily import replies
from jobd.drivers.torque.dialect import TORQUE
from jobd.host.commands import Completed

DOCUMENT = """<?xml version="1.0"?>
<Data><Job><Job_Id>41.head</Job_Id><Job_Name>a & \x0eb>
c</Job_Name><resources_used><cput>2</cput><mem>3524kb</mem></resources_used><empty/></Job></Data>
"""


def test_several_documents_that_are_not_quite_xml():
    fields = {
        "Job_Id": "41.head",
        "Job_Name": "a & <b>\nc",
        "resources_used.cput": "2",
        "resources_used.mem": "3524kb",
    }
    assert TORQUE.jobs(DOCUMENT * 2) == [("41.head", fields)] * 2
    assert TORQUE.jobs("") == TORQUE.jobs('<?xml version="1.0"?>\n<Data></Data>\n') == []


@pytest.mark.parametrize("text", [DOCUMENT[:90], DOCUMENT[:90] + DOCUMENT, "Job ID  Name\n"])
def test_anything_else_is_not_a_listing(text):
    with pytest.raises(DriverError):
        TORQUE.jobs(text)


@pytest.mark.parametrize(
    ("line", "denied"),
    [
        ("qstat: Unknown Job Id Error 99.head", ["99.head"]),
        ("qstat: Error (15001 - Unknown Job Id Error) getting status of job 9.h", ["9.h"]),
        ("qstat: Error (15007 - Unauthorized Request ) getting status of job 9.h", []),
        ("qstat: cannot connect to server head (errno=111) Connection refused", []),
    ],
)
def test_only_a_line_that_names_a_job_says_that_it_has_left(line, denied):
    assert re.findall(TORQUE.denial, line) == denied


@pytest.mark.parametrize(
    ("status", "ending"),
    [
        ("0", Ending.COMPLETED),
        ("265", Ending.FAILED),
        ("271", Ending.CANCELLED),
        ("-10", Ending.OUT_OF_MEMORY),
        ("-11", Ending.TIME_LIMIT),
    ],
)
def test_endings(status, ending):
    assert TORQUE.outcome({"exit_status": status}, True).ending is ending


@pytest.mark.parametrize(
    ("words", "lasting"),
    [
        ("Maximum number of jobs already in queue for user", Lasting.FOR_NOW),
        ("Job exceeds queue resource limits", Lasting.FOR_GOOD),
    ],
)
def test_refusals(words, lasting):
    done = Completed("qsub", 1, "", f"qsub: submit error ({words})\n")
    answer = replies.submitted(done, TORQUE)
    assert (answer.lasting, answer.capped) == (lasting, lasting is Lasting.FOR_NOW)


def test_a_submit_filters_words_are_not_the_servers():
    words = (
        "qsub: would exceed your budget, so try again\n"
        "qsub: submit filter returned an error code, aborting job submission.\n"
    )
    assert replies.submitted(Completed("qsub", 1, "", words), TORQUE).lasting is Lasting.FOR_GOOD
