"""Distributed training with two processes on the loopback interface."""

import os
import signal
import subprocess
import sys

from benchmarks.measure import find_free_port
from tests.commands import build_command
from tests.support import generate_clustered_bookings, recommend_all_users
from travelrec.ingest import load

LOOPBACK_ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def test_torchrun_recovers_clusters(sqlite_workspace):
    bookings, expected_destinations = generate_clustered_bookings()
    load(sqlite_workspace, bookings)
    torchrun_command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={find_free_port()}",
    ]
    train_arguments = build_command(sqlite_workspace, "train", "--no-ranker", "--device=cpu")[1:]
    subprocess.run([*torchrun_command, *train_arguments], check=True, env=LOOPBACK_ENVIRONMENT, timeout=180)
    recommendations = recommend_all_users(sqlite_workspace, 1)
    assert dict(recommendations[["user_id", "destination_id"]].to_numpy()) == expected_destinations
    assert sqlite_workspace.model_service.get_recommender().model.embeddings.user_id_vectors.any(axis=1).all()


def test_killed_worker_aborts_training(sqlite_workspace):
    """Start the processes without torchrun, as on two machines, so that no common parent terminates the leader."""
    load(sqlite_workspace, generate_clustered_bookings()[0])
    environment = LOOPBACK_ENVIRONMENT | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "OMP_NUM_THREADS": "1",
    }
    command = build_command(sqlite_workspace, "train", "--no-ranker", "--device=cpu", "--epochs=100000")
    leader, worker = (
        subprocess.Popen(command, env=environment | {"RANK": rank}, stderr=subprocess.PIPE, text=True) for rank in "01"
    )
    try:
        next(line for line in leader.stderr if line.startswith("Training"))
        worker.send_signal(signal.SIGKILL)
        assert leader.wait(60) == 1
        assert "Error: Another training process stopped" in leader.stderr.read()
    finally:
        leader.kill()
        worker.kill()
    assert not sqlite_workspace.directory.model_path.exists()
