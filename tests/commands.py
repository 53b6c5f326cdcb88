"""Helpers that run the command line in a separate process."""

import importlib
import itertools
import multiprocessing
import os
import resource
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.browser import wait_for_port
from benchmarks.measure import find_free_port
from travelrec.cli import main

COMMAND_TIMEOUT_SECONDS = 120
# Each command is forked from a process that has imported these, which saves several seconds.
PRELOADED_MODULES = [
    __name__, "travelrec.api", "travelrec.cli.terminal", "travelrec.cli.views", "travelrec.evaluation.evaluator",
    "streamlit.web.cli", "travelrec.ingest", "travelrec.stores.neo4j.store", "travelrec.training",
]  # fmt: skip
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(PRELOADED_MODULES)


def build_command(workspace, *arguments):
    """Return the argument list with which `subprocess` runs a command on `workspace`."""
    return [sys.executable, "-m", "travelrec", *_add_store_options(workspace, arguments)]


def run_command(workspace, *arguments, env=None, setup_hooks=()):
    """Run a command on `workspace`. `run_forked` describes the other parameters."""
    return run_forked(_add_store_options(workspace, arguments), env, setup_hooks)


def run_forked(arguments, env=None, setup_hooks=()):
    """Run `travelrec` with `arguments`. `env` extends the environment, and `setup_hooks` are called in the child."""
    with tempfile.TemporaryDirectory() as directory:
        output_paths = [Path(directory, "stdout"), Path(directory, "stderr")]
        child_arguments = arguments, os.environ | (env or {}), setup_hooks, output_paths
        process = _FORK_CONTEXT.Process(target=_run_child, args=child_arguments)
        process.start()
        process.join(COMMAND_TIMEOUT_SECONDS)
        process.kill()
        outputs = (path.read_text("utf-8") for path in output_paths)
        return subprocess.CompletedProcess(arguments, process.exitcode, *outputs)


@contextmanager
def run_forked_dashboard(workspace):
    """Yield the URL of a dashboard for `workspace`, which runs in a forked process and so skips the imports."""
    port = find_free_port()
    arguments = _add_store_options(workspace, ["dashboard", f"--port={port}"])
    environment = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}
    process = _FORK_CONTEXT.Process(target=_run_child, args=(arguments, environment, [_replace_execve], []))
    process.start()
    try:
        wait_for_port(port, process.is_alive)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.join()


def run_until_killed(workspace, fault_point, *arguments, setup_hooks=()):
    """Run a command and SIGKILL it at `fault_point`, `module:function:n`, when that function returns the n-th time."""
    kill_hook = partial(_install_kill_hook, *fault_point.split(":"))
    result = run_command(workspace, *arguments, setup_hooks=[*setup_hooks, kill_hook])
    assert result.returncode == -signal.SIGKILL, result.stderr


def limit_file_size(byte_count):
    """Return `setup_hooks` that simulate a full disk: the kernel lets no file grow beyond `byte_count`."""
    return [partial(resource.setrlimit, resource.RLIMIT_FSIZE, (byte_count, byte_count))]


def get_error_line(result):
    """Assert that the command in `result` failed with one error line and no traceback, and return that line."""
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert result.stderr.endswith(line + "\n")
    return line


def minimize_write_batches():
    """Make Neo4j write one user per transaction, as in a large load. Use it as a setup hook."""
    from travelrec.stores import writer
    from travelrec.stores.neo4j import transaction

    writer.WRITE_BATCH_ROWS = transaction.MAX_TRANSACTION_ROWS = 1


def _add_store_options(workspace, arguments):
    return [*map(str, arguments), "--home", str(workspace.home), "--neo4j", workspace.uri]


def _run_child(arguments, environment, setup_hooks, output_paths):
    for stream, path in zip((sys.stdout, sys.stderr), output_paths, strict=False):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    for hook in setup_hooks:
        hook()
    main.main()


def _replace_execve():
    """Make `os.execve` of `python -m MODULE` run that module in this process."""

    def run_module(_, command, environment):
        os.environ.update(environment)
        sys.argv = command[command.index("-m") + 1 :]
        runpy.run_module(sys.argv[0], run_name="__main__")

    os.execve = run_module


def _install_kill_hook(module_name, qualified_name, call_count):
    owner = importlib.import_module(module_name)
    *class_names, function_name = qualified_name.split(".")
    for class_name in class_names:
        owner = getattr(owner, class_name)
    original_function, counter = getattr(owner, function_name), itertools.count(1)

    def call_then_kill(*arguments, **options):
        result = original_function(*arguments, **options)
        if next(counter) == int(call_count):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, function_name, call_then_kill)
