"""The program: `transformers serve`, with owed's routes in its app and owed's runner in its model's process.

Both rest on transformers' private names. If one of those is missing, the server runs without that part.
"""

import gc
import inspect
import logging
import multiprocessing
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

log = logging.getLogger("owed")


def _add_routes() -> None:
    from transformers.cli.serving import server

    build_server = server.build_server

    def build_server_with_routes(*arguments: Any, **options: Any) -> Any:
        app = build_server(*arguments, **options)
        parts = inspect.signature(build_server).bind(*arguments, **options).arguments
        _without_failing("likelihoods", lambda: _add_likelihoods(app, parts))
        _without_failing("token ids", lambda: _add_completions(app, parts))
        return app

    server.build_server = build_server_with_routes


def _add_likelihoods(app: Any, parts: Mapping[str, Any]) -> None:
    from .routes import Routes

    Routes(parts["model_manager"].get_engine(None), parts["chat_handler"].chat_template_kwargs).add_to(app)


def _add_completions(app: Any, parts: Mapping[str, Any]) -> None:
    from .completions import Completions

    Completions(parts["model_manager"].get_engine(None), parts["chat_handler"], parts["completion_handler"]).add_to(app)


def _add_batching() -> None:
    from transformers.cli.serving import model_manager

    from .runner import BatchingRunner

    BatchingRunner.check_layout(model_manager.GenerateRunner)
    model_manager.GenerateRunner = BatchingRunner


def _fork_the_models_process() -> None:
    """Spare the model's process its imports. A GPU's driver doesn't survive a fork, and nor does much of macOS."""
    from transformers.cli.serving import model_manager

    devices = [word for before, word in zip(sys.argv, sys.argv[1:], strict=False) if before == "--device"]
    if sys.platform == "linux" and devices[-1:] == ["cpu"] and not any("--device=" in word for word in sys.argv):
        model_manager.multiprocessing = types.SimpleNamespace(
            **{**vars(multiprocessing), "get_context": lambda _: multiprocessing.get_context("fork")}
        )


def _without_failing(what: str, change: Callable[[], None]) -> None:
    try:
        change()
    except Exception as error:  # Another version of transformers may differ in any way.
        log.warning("owed: this version of transformers is served without %s: %r", what, error)


def _serve() -> None:
    """transformers' own program also imports its other commands, and asks the network for updates."""
    try:
        import typer
        from transformers.cli.serve import Serve
    except ImportError:
        from transformers.cli.transformers import main as program
    else:
        program = typer.Typer(pretty_exceptions_enable=False)
        program.callback()(lambda: None)
        program.command("serve")(Serve)
    program()


# The processes that transformers spawns import this module too, under another name.
if __name__ in ("__main__", "__mp_main__"):
    gc.disable()  # Imports make many objects and little garbage, so collecting it only slows the start.
    _without_failing("batching", _add_batching)
    _without_failing("token ids and likelihoods", _add_routes)
    gc.freeze()
    gc.enable()
if __name__ == "__main__":
    _without_failing("its quick start", _fork_the_models_process)
    _serve()
