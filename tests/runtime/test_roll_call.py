"""Dask's client keeps a copy of the scheduler's facts, which a timer renews without the workers."""

import numpy as np
import pytest
import runs

import hpcarrays as ha
from hpcarrays import access, schedule


@pytest.fixture(autouse=True)
def timer_at_the_worst_moment(client, monkeypatch):
    def sync_and_renew(*args, **options):
        result = sync(*args, **options)
        if "n_workers" in options:
            sync(client._update_scheduler_info)
        return result

    sync = client.sync
    monkeypatch.setattr(client, "sync", sync_and_renew)


def test_a_resident_run_keeps_its_workers():
    result = runs.simulation().run_to(5)
    assert result["u"].data.npartitions == 2
    runs.assert_at(result, 5)


def test_a_schedule_keeps_its_workers():
    how = schedule.Static([1, 1])
    got = ha.parallel_for(np.negative, (runs.U, access.OneToOne()), schedule=how)
    np.testing.assert_array_equal(got, -runs.U)
    assert len(how.report.devices) == 2
