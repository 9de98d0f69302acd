#!/usr/bin/python3
"""Rehearses the manifests in k8s/ on one machine, with their own commands and probes, and checks the bytes.

usage: sudo tests/kubernetes/rehearse.py [BUILD_DIR]     (default: target/debug)
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

from pods import MANIFESTS, Cluster, Pod, workload

DEADLINE = 120
FLOW = "5fbec3b1-1b0f-417d-9059-8b94a47197ed"
# Small enough for an unoptimised build on a busy machine.
VIDEO, FRAME_SIZE = "640x360p25", 1792 * 360
FRAMES = 50
# The test picture repeats after this many frames.
CYCLE = 100


def eventually(what, condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)


def checksums_of(stream):
    while len(frame := stream.read(FRAME_SIZE)) == FRAME_SIZE:
        yield zlib.crc32(frame)


def record_cycle(grainline):
    """The checksums of the test picture's frames, read straight from a writer's own domain."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as domain:
        writing = [grainline, "write", "--domain", domain, "--id", FLOW, "--video", VIDEO, "--history=10s", "--keep"]
        subprocess.run([*writing, f"--count={CYCLE}"], check=True, capture_output=True)
        reading = [grainline, "read", "--domain", domain, FLOW, "--from=oldest", "--once", "--strict", "--output=-"]
        with subprocess.Popen(reading, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
            cycle = list(checksums_of(reader.stdout))
    assert len(set(cycle)) == CYCLE
    return cycle


def check_frames(pods, container, cycle):
    """Every probe passes, and the last pod's reader gives the source's frames, whole and in their order."""
    read, stream = [], pods[-1].processes[container].stdout
    threading.Thread(target=lambda: read.extend(checksums_of(stream)), daemon=True).start()
    for pod in pods:
        eventually(f"the probes of {pod.name}", pod.is_ready)
    eventually("frames at the reader", lambda: len(read) >= FRAMES)
    assert set(read[:FRAMES]) <= set(cycle), "a frame is not one that the source wrote"
    positions = [cycle.index(checksum) for checksum in read[:FRAMES]]
    steps = [(later - earlier) % CYCLE for earlier, later in zip(positions, positions[1:], strict=False)]
    # A busy machine may lose frames, but never repeats one.
    assert 0 not in steps and steps.count(1) > len(steps) / 2, positions


def shared_domain(cluster, cycle):
    writer = Pod(cluster, "kube-shared-domain.yaml", "shared-writer", VIDEO=VIDEO).start()
    check_frames(
        [writer, Pod(cluster, "kube-shared-domain.yaml", "shared-reader", OUTPUT="-").start()], "reader", cycle
    )


def tcp_two_domains(cluster, cycle):
    # The replica first: it must wait for a source whose name does not even resolve yet.
    replica = Pod(cluster, "kube-fabrics-tcp-two-domain.yaml", "tcp-replica", OUTPUT="-").start()
    source = Pod(cluster, "kube-fabrics-tcp-two-domain.yaml", "tcp-source", VIDEO=VIDEO).start()
    check_frames([source, replica], "reader", cycle)
    write = ["grainline", "write", "--domain=/domain", "--audio=2x48000", "--count=1"]
    refused = subprocess.run(replica.command(replica.containers["reader"], write), capture_output=True, text=True)
    assert "Read-only file system" in refused.stderr, "the reader's mount is writable"


def cuda_two_domains_on_the_test_backend(cluster, cycle):
    stand_ins = {"PAYLOAD": "test", "PROVIDER": "tcp", "VIDEO": VIDEO, "OUTPUT": "-"}
    pods = [
        Pod(cluster, "kube-fabrics-cuda-two-domain.yaml", name, **stand_ins) for name in ("cuda-source", "cuda-replica")
    ]
    check_frames([pod.start() for pod in pods], "replica", cycle)


def nodes(cluster, cycle):
    # The Service's name stands for its pods.
    pods = [
        Pod(cluster, "kube-node.yaml", "node", host="studio").start(),
        Pod(cluster, "kube-node.yaml", "node", hostname="node-2", host="gallery").start(),
        Pod(cluster, "kube-shared-domain.yaml", "shared-writer", host="studio", VIDEO=VIDEO).start(),
        Pod(cluster, "kube-shared-domain.yaml", "shared-reader", host="gallery", OUTPUT="-").start(),
    ]
    check_frames(pods, "reader", cycle)
    route = ["grainline", "route", "--domain=/domain", "Monitor", FLOW]
    subprocess.run(pods[1].command(pods[1].containers["node"], route), check=True, capture_output=True)
    assert FLOW in (pods[1].volumes["state"] / "routes.json").read_text()


def collective_job(cluster, _):
    file = "kube-collective-job.yaml"
    # An unoptimised build takes a quarter of a minute for each round.
    ranks = [
        Pod(cluster, file, "collective", f"collective-{index}.collective", JOB_COMPLETION_INDEX=str(index), ROUNDS="1")
        for index in range(workload(file, "collective")["spec"]["completions"])
    ]
    for rank in ranks:
        rank.start()
    # The benchmark checks every result, and fails on a wrong one.
    outputs = [rank.processes["rank"].communicate(timeout=DEADLINE)[0].decode() for rank in ranks]
    assert [rank.processes["rank"].returncode for rank in ranks] == [0] * len(ranks)
    assert "all-reduce" in outputs[0] and "1048576" in outputs[0], outputs[0]


def main():
    if not os.environ.get("REHEARSAL_IS_ISOLATED"):
        isolate = ["unshare", "--mount", "--net", "env", "REHEARSAL_IS_ISOLATED=1"]
        os.execvp("unshare", [*isolate, sys.executable, "-B", *sys.argv])
    build = Path(sys.argv[1] if len(sys.argv) > 1 else MANIFESTS.parent / "target" / "debug").resolve()
    cycle = record_cycle(build / "grainline")
    rehearsals = [shared_domain, tcp_two_domains, cuda_two_domains_on_the_test_backend, nodes, collective_job]
    for rehearsal in rehearsals:
        programs = ["grainline", "grainline-bench", "libmxl_payload_test.so"]
        with Cluster([build / name for name in programs]) as cluster:
            rehearsal(cluster, cycle)
        print(f"test {rehearsal.__name__} ... ok", flush=True)
    print(f"test result: ok. {len(rehearsals)} passed; 0 failed;")


if __name__ == "__main__":
    main()
