import pytest

from tests.chaos.run import run


@pytest.mark.timeout(300)  # The run gives up by itself when it is stuck, and says why.
async def test_the_promises_hold_through_every_kind_of_fault():
    result = await run(seed=1, messages=3000)

    assert result.broken == []
    assert result.counts["sent"] > 0.9 * result.counts["recipients"]
    assert result.counts["corrections_heard"] and result.counts["takes_upset"]


@pytest.mark.timeout(300)
async def test_without_witnesses_the_judge_finds_the_duplicates_of_a_failover():
    result = await run(seed=1, messages=2000, witnesses=False)

    assert sum(rule == "duplicate" for rule, _ in result.broken) > 100
