import shutil
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from cameras import free_port, wait_for
from outside import OUTSIDE_METHODS
from ray_nodes import environment, two_nodes
from support import read_rows, started

from acclimate.jobs.shards import shards


@pytest.fixture(scope="module", autouse=True)
def proxy():
    """Any HTTP request of a Ray process would come here, and go no further."""
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        for name in ("http_proxy", "https_proxy"):
            patch.setenv(name, f"http://127.0.0.1:{server.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        for name, value in environment().items():
            patch.setenv(name, value)
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def cluster(proxy, model):
    with two_nodes() as nodes:
        yield nodes


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def finish(process, status=0):
    assert process.wait(90) == status, "".join(process.errors)


def test_shards_are_contiguous_and_a_video_stands_alone():
    paths = ["1.jpg", "2.jpg", "3.jpg", "a.mp4", "b.mp4", "4.jpg"]
    assert list(shards(paths, 2)) == [paths[:2], *([path] for path in paths[2:])]


def test_a_killed_worker_loses_and_doubles_no_row(run, cluster, model, colours, clip):
    for index in range(30):
        shutil.copytree(colours, f"images/{index}")
    Path("bad.jpg").touch()
    settings = "--classes", "red,green,blue", "--model", model, "--stream"
    sources = [*(f"images/{index}" for index in range(30)), clip, "bad.jpg"]
    # Each copy is one shard, and so a stream of its own.
    first, video = (read_rows(run("classify", source, *settings).out) for source in ("images/0", clip))

    def busy_worker():
        with suppress(psutil.Error):
            return next((p for p in family(cluster[1]) if "_label_shard" in " ".join(p.cmdline())), None)

    command = "classify", *sources, *settings, "--ray", cluster[0], "--shard-size", 80, "-o", "out.csv"
    with started(*command) as process:
        wait_for(busy_worker, 90).kill()
        finish(process, 1)
    expected = [row | {"source": row["source"].replace("/0/", f"/{n}/")} for n in range(30) for row in first]
    *rows, bad = read_rows(Path("out.csv").read_text())
    assert rows == expected + video
    assert (bad["source"], bad["error"]) == ("bad.jpg", "the file is empty")
    assert "2 Ray workers" in "".join(process.errors)


def test_a_collection_gets_the_rows_of_one_process(run, cluster, model, colours, tmp_path):
    Path("bad.jpg").touch()
    command = "classify", colours, "bad.jpg", "--classes", "red,green,blue", "--model", model
    with started(*command, "--ray", cluster[0], "-o", "out.csv", ACCLIMATE_CACHE=str(tmp_path / "cache")) as process:
        finish(process, 1)
    spread, alone = read_rows(Path("out.csv").read_text()), read_rows(run(*command).out)
    assert len(alone) == 81
    for column in ("source", "label", "error"):
        assert [row[column] for row in spread] == [row[column] for row in alone]


def test_each_shard_has_the_teacher(run, cluster, model, colours):
    command = "classify", colours, "--classes", "red,green,blue", "--model", model, "--stream", "--teacher", model
    with started(*command, "--ray", cluster[0]) as process:
        finish(process)
    alone = run(*command)
    assert read_rows("".join(process.lines)) == read_rows(alone.out)
    (summary,) = (line for line in alone.err.splitlines(keepends=True) if line.startswith("Teacher"))
    assert summary in process.errors
    assert "about 0 images" not in summary


def test_evaluate_gives_the_accuracies_of_one_process(run, cluster, model, colours, tmp_path):
    """PyTorch adds up in another order under another number of threads, so both sides get the same number."""
    Path("my_methods.py").write_text(OUTSIDE_METHODS)  # The nodes started elsewhere, and cannot import it.
    archive = shutil.make_archive(tmp_path / "set", "zip", colours)
    command = "evaluate", archive, "--model", model, "--no-timing", "--corruptions=clean,fog", "--threads=1"
    command += "--methods=auto,collection,tent,my_methods:Centred,my_methods:Sure", "--option=update_size=16"
    command += ("--orders=shuffled,runs",)
    for output, where in (("spread", ["--ray", cluster[0]]), ("alone", [])):
        with started(*command, "-o", output, *where, ACCLIMATE_CACHE=str(tmp_path / f"{output}-cache")) as process:
            finish(process)
    spread, alone = (read_rows(Path(name, "results.csv").read_text()) for name in ("spread", "alone"))
    assert len(alone) == 24
    for column in ("stream", "accuracy", "gain", "counts"):
        assert [row[column] for row in spread] == [row[column] for row in alone]


def test_a_local_cluster_stays_on_loopback_and_reports_to_nobody(proxy, model, colours, tmp_path):
    addresses, commands = set(), set()
    with started("classify", colours, "--classes", "red,blue", "--model", model, "--ray", "local") as process:

        def note():
            with suppress(psutil.Error):
                for child in family(process):
                    commands.add(" ".join(child.cmdline()))
                    addresses.update(c.laddr.ip for c in child.net_connections() if c.status == psutil.CONN_LISTEN)
            return process.poll() is not None

        wait_for(note, 120)
        finish(process)
    assert len(read_rows("".join(process.lines))) == 80
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    assert not any("UsageStatsHead" in command for command in commands)
    with pytest.raises(BlockingIOError):
        proxy.accept()


def test_one_state_cannot_be_shared_by_shards(run, model, colours):
    result = run("classify", colours, "--classes", "a,b", "--model", model, "--ray", "local", "--state", "state")
    assert (result.status, "Leave --state out" in result.err) == (2, True)


def test_a_cluster_that_is_not_there_is_an_error(run, model, colours):
    result = run("classify", colours, "--classes", "a,b", "--model", model, "--ray", f"127.0.0.1:{free_port()}")
    assert (result.status, "Cannot join" in result.err) == (2, True)


def test_a_head_without_cpus_waits_for_a_worker(model, colours):
    with two_nodes(head_cpus=0) as (address, owner):
        with started("classify", colours, "--classes", "red,blue", "--model", model, "--ray", address) as process:
            wait_for(lambda: any("no workers yet" in line for line in process.errors), 90)
            print(file=owner.stdin, flush=True)
            finish(process)
        assert len(read_rows("".join(process.lines))) == 80


def test_a_refused_token_is_named(cluster, model, colours):
    command = "classify", colours, "--classes", "a,b", "--model", model, "--ray", cluster[0]
    with started(*command, RAY_AUTH_TOKEN="wrong") as process:
        finish(process, 2)
    assert "refused the token" in "".join(process.errors)
