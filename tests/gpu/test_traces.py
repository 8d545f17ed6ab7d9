"""A device's own events."""

import numpy as np
import pytest
import traces

import hpcarrays as ha
from hpcarrays.backends.gpu.arrays import DeviceArray, upload
from hpcarrays.backends.gpu.registry import open_device


def test_n_launches_give_n_events_on_each_side_and_one_wait(backend, tmp_path, monkeypatch):
    device, waits = open_device(backend), []
    with device.stream(True):
        source = upload(device, np.ones(2**16, np.float32))
        target = DeviceArray.empty(device, source.shape, source.dtype)
        target[:,] = source
    wait = device.wait
    monkeypatch.setattr(device, "wait", lambda: (waits.append(1), wait()))
    with ha.trace() as trace:
        for urgent, count in ((True, 17), (False, 6)):
            with device.stream(urgent):
                for _ in range(count):
                    target[:,] = source
                assert not waits
            waits.clear()
    events = trace.to_dataframe()
    host, there = (events[events["kind"] == kind] for kind in ("launch", "device"))
    assert host["row"].tolist() == ["host"] * 23
    assert there["row"].str.split().str[1].tolist() == ["urgent"] * 17 + ["main"] * 6
    assert (there["begin"].to_numpy() > host["begin"].to_numpy()).all()
    assert (there["end"].to_numpy()[:-1] <= there["begin"].to_numpy()[1:]).all()
    traces.assert_files_hold(trace, tmp_path)
    labels = [e[2] for e in traces.read_paraver(tmp_path / "t.prv")[0] if e[1] == 65000001]
    assert (labels.count("launch"), labels.count("device")) == (23, 23)


@pytest.mark.parametrize("resident", [False, True])
def test_a_run_on_the_device(backend, resident, tmp_path):
    def shift(u):
        return u[-1]

    u, options = np.arange(400.0), {"backend": backend, "chunks": 200, "boundary": "periodic"}
    with ha.trace() as trace:
        if resident:
            got = ha.Simulation(shift, u, **options).run_to(5)["u"].values
        else:
            got = ha.iterate(shift, u, steps=5, **options).compute()
    np.testing.assert_array_equal(got, np.roll(u, 5))
    events = trace.to_dataframe()
    host, there = (events[events["row"].str.contains(word)] for word in ("host", "stream"))
    assert sum(host["kind"] == "launch") == sum(there["kind"] == "device") > 0
    for kind in ("upload", "download"):
        sizes = [side["bytes"][side["kind"] == kind].sum() for side in (host, there)]
        assert sizes[0] == sizes[1] >= u.nbytes
    assert "allocate" in set(host["kind"])
    assert "shift" in set(there["name"])
    assert f"shift ({backend}" in trace.summary()
    traces.assert_files_hold(trace, tmp_path)
