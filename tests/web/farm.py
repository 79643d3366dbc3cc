"""A render farm's jobs, which stand still so that many tests can look at them."""

from tests.harness import until

SHOT = "harbour-sequence-shot-040-beauty-with-volumetrics"
LONG_REASON = "the scene refers to " + ", ".join(f"texture number {n}" for n in range(12))
# The commands do not hold these words whole, so only the output can bring them to a browser.
TEXTURE, LICENCE, BUCKET = "<b>no texture", "no licence", "last bucket"
_FRAME = """printf 'last %s\\n' bucket; echo starting >&2
if [ "$JOBD_INDEX" -le 1024 ]; then printf '<b>no %s\\n' texture
else printf 'no %s\\n' licence; fi >&2
exit 1"""

FRAMES = range(1, 31)  # They have failed.
MARKED = 31  # It has failed with LONG_REASON.
SIMULATION = range(32, 34)  # One runs and is half done, and the other waits for it.
HELD = range(34, 154)
SINGLES = range(154, 165)  # Each is a submission of its own, and held.


def fill(daemon):
    daemon.submit(_FRAME, name=SHOT, array="1001-1030", labels={"artist": "Mira_K"})
    daemon.submit(f'echo {LONG_REASON} >"$JOBD_DIR/.FAILED"; exit 3', name="check")
    half_done = 'echo progress=120/240 >"$JOBD_ATTRS"; sleep 86400'
    daemon.submit(half_done, name="ocean", array="1-2%1")
    daemon.submit("true", name="comp", array=f"1-{len(HELD)}", hold=True)
    for job in SINGLES:
        daemon.submit("true", name=f"single-{chr(97 + job - SINGLES[0])}", hold=True)
    until(lambda: len(daemon.jobs("state=failed")) == MARKED)
    daemon.reach(SIMULATION[0], state="running", attrs={"progress": "120/240"})
