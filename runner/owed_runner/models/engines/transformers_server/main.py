"""The program: `transformers serve`, with owed's routes added to its app."""

from typing import Any

import typer
from transformers.cli.serve import Serve
from transformers.cli.serving import server

from .routes import Routes

_build_server = server.build_server


def _build_server_with_routes(model_manager: Any, chat_handler: Any, **handlers: Any) -> Any:
    app = _build_server(model_manager, chat_handler, **handlers)
    Routes(model_manager.get_engine(None), chat_handler.chat_template_kwargs).add_to(app)
    return app


# With --api-server-count, further processes import this module, and build their own apps.
server.build_server = _build_server_with_routes

if __name__ == "__main__":
    program = typer.Typer(pretty_exceptions_enable=False)
    program.callback()(lambda: None)
    program.command("serve")(Serve)
    program()
