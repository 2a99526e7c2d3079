import pytest

import tensortap
import tensortap.pytorch as tt


def test_facts_say_what_ended_the_run(out):
    with pytest.raises(ValueError, match="bad batch"), tt.Hook(out) as hook, hook.step():
        raise ValueError("bad batch")
    (fact,) = (fact for fact in tensortap.create_trial(out).facts() if fact.kind == "exception")
    assert (fact.values["type"], fact.values["message"]) == ("ValueError", "bad batch")
    assert (fact.worker, fact.from_earlier_attempt) == ("worker_0", False)
