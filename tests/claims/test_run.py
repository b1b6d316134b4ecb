from postprint.claims import Run


def test_seeds_for_tuning_are_not_those_reported():
    run = Run(seed=7, preset="full")
    reported = run.seeds(quick=1, full=200)
    assert len(set(reported)) == 200
    assert all(0 <= seed < 2**31 for seed in reported)
    assert set(reported).isdisjoint(run.seeds(quick=1, full=200, purpose="tuning"))


def test_a_claim_can_be_called_without_a_check(toy):
    low, high = toy.faster(Run(preset="full")).interval
    assert low < 8 < high
