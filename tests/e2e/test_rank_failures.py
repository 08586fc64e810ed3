"""A job names the rank that fails, and leaves no process behind."""

import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

from command import TINY, parse_json, refusal, tandem, tandem_json
from processes import children, ending, eventually, free_port, is_alive, proc, started

# It writes the checkpoint after each of its short epochs.
ENDLESS = f"{TINY} -e 1000000 --benchmark-iters 3 --checkpoint run.ckpt"


def by_hand(flags: str, ranks: int) -> list[str]:
    port = free_port()
    return [
        f"{flags} -n {ranks} --server localhost --port {port} --device {r}" for r in range(ranks)
    ]


def ranks_of(launcher: int) -> list[int]:
    """Once they train."""
    eventually(Path("run.ckpt").exists)
    return sorted(
        children(launcher), key=lambda pid: re.findall(r"TANDEM_RANK=\d", proc(pid, "environ"))
    )


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize(
    ("fate", "word"), [(signal.SIGKILL, "is lost"), (signal.SIGSTOP, "has stalled")]
)
def test_the_others_name_a_killed_or_stalled_rank(victim: int, fate: int, word: str) -> None:
    with started(
        *by_hand(f"{ENDLESS} --timeout {3 if fate == signal.SIGSTOP else 300}", 3)
    ) as ranks:
        eventually(Path("run.ckpt").exists)
        ranks[victim].send_signal(fate)
        for rank in ranks[:victim] + ranks[victim + 1 :]:
            code, errors = ending(rank, 10)
            assert code == 1
            assert f"rank {victim} {word}" in errors


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_local_job_ends_whole(victim: int, fate: int) -> None:
    with started(f"{ENDLESS} -n 2 --timeout 3") as (launcher,):
        ranks = ranks_of(launcher.pid)
        os.kill(ranks[victim], fate)
        code, errors = ending(launcher, 15)
    assert code == 1
    assert f"error: rank {victim} " in errors
    assert not any(map(is_alive, ranks))


def test_a_local_job_listens_nowhere_and_dies_with_its_launcher() -> None:
    with started(f"{ENDLESS} -n 3") as (launcher,):
        ranks = ranks_of(launcher.pid)
        owned = {
            os.readlink(fd)
            for pid in [launcher.pid, *ranks]
            for fd in Path(f"/proc/{pid}/fd").glob("*")
            if fd.is_socket()
        }
        rows = [
            line.split()
            for table in ("tcp", "tcp6")
            for line in proc("self", f"net/{table}").splitlines()[1:]
        ]
        ours = [row for row in rows if f"socket:[{row[9]}]" in owned]
        assert len(ours) == 4
        assert all(row[1].startswith("0100007F:") and row[3] == "01" for row in ours)
        launcher.kill()
        eventually(lambda: not any(map(is_alive, ranks)), 10)


def test_an_interrupt_of_one_rank_stops_all_with_a_checkpoint() -> None:
    with started(f"{ENDLESS} -n 2") as (launcher,):
        os.kill(ranks_of(launcher.pid)[1], signal.SIGINT)
        code, errors = ending(launcher, 30)
    assert code == 130
    assert "--resume run.ckpt continues" in errors


def test_waiting_for_a_slow_rank_is_not_called_communication() -> None:
    flags = by_hand(f"{TINY} -b 64 --warm-up=no --run-iter 6 --dump-prof p.json --report r.json", 2)
    with started(*flags) as (first, second):
        # It runs for a tenth of the time.
        while first.poll() is None and second.poll() is None:
            second.send_signal(signal.SIGSTOP)
            time.sleep(0.018)
            second.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        assert ending(first)[0] == 0
    waits = parse_json(Path("r.json").read_text())["communication"]["slow_rank_wait_s"]
    assert waits[0] > waits[1] == 0
    assert tandem_json("profile p.json")["slow_rank_wait_s"] == waits[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--mode eager", "--mode is static on rank 0 and eager on rank 1"),
        (
            "--model preact_resnet56",
            "--model is preact_resnet20 on rank 0 and preact_resnet56 on rank 1",
        ),
        ("--data absent", "rank 1: "),
    ],
)
def test_all_ranks_say_what_is_wrong_with_one(change: str, message: str) -> None:
    first, second = by_hand(f"{TINY} --run-iter 1", 2)
    with started(first, f"{second} {change}") as ranks:
        for code, errors in map(ending, ranks):
            assert code == 2
            assert message in errors


def test_a_local_job_that_cannot_fit_says_so_once() -> None:
    assert refusal("--model resnet18 -b 1000000 -n 2", code=3).count("error:") == 1


def test_a_missing_rank_is_named() -> None:
    first, _, third = by_hand(f"{TINY} --timeout 3", 3)
    with started(first, third) as ranks:
        for code, errors in map(ending, ranks):
            assert code == 1
            assert "rank 1 did not join" in errors


def test_strays_neither_crash_nor_join(monkeypatch: pytest.MonkeyPatch) -> None:
    first, second = by_hand(f"{TINY} --run-iter 1", 2)
    address = ("localhost", int(re.findall(r"--port (\d+)", first)[0]))

    def connect() -> socket.socket | None:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            return None

    with started(first) as (rank_0,):
        strays = [eventually(connect) for _ in range(100)]
        for stray, noise in zip(
            strays[-4:],
            [
                b"GET / HTTP/1.1\r\n\r\n",
                os.urandom(9999),
                b"Tandem1\0\xff\xff\xff\xff",
                b"Tandem1\0\1\0\0\0x",
            ],
            strict=True,
        ):
            stray.sendall(noise)
        assert '--num-gpu is "3" for it' in refusal(f"{second} -n 3")
        with monkeypatch.context() as patch:
            patch.setenv("TANDEM_JOB_TOKEN", "another")
            assert "another job" in refusal(second)
        assert "cannot listen" in refusal(first)
        tandem(second)
        assert ending(rank_0)[0] == 0
        for stray in strays:
            stray.close()
