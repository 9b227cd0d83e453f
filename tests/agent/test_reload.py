"""`mpsd reload` and a supervisor of the first release, whose answers have only the wall clock."""

from mpsd.agent.reload import _Request
from mpsd.status import Reload, ReloadResult, Status


def test_an_older_supervisors_answer_is_told_from_the_one_before_a_step_back():
    before = Reload(ReloadResult.APPLIED, "", 4600.0, "digest")
    answer = before._replace(result=ReloadResult.UNCHANGED, read_at=1000.1)
    request = _Request(before, at=1000.0, uptime=50.0)
    assert request.answer(Status(True, last_reload=before)) is None
    assert request.answer(Status(True, last_reload=answer)) == answer
    assert request.verdict(answer) == "already applied"
