"""`owed jobs`."""

from typing import Annotated

import typer

import owed
from owed.cli import console, flags


def jobs(
    sweep: Annotated[str | None, typer.Argument(metavar="[SWEEP]", help="Look where this sweep would go.")] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Of Kubernetes.")] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Of the kubeconfig.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="URL", help="Ask this Ray Jobs server.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Ask Slurm.")] = False,
    kubernetes: Annotated[bool, typer.Option("--kubernetes", help="Ask Kubernetes, whatever the sweep says.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's jobs.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete finished jobs that are past their time.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """List the jobs in a namespace or a cluster, with their owners, states and runs."""
    listed = owed.jobs(
        sweep,
        namespace=namespace,
        context=context,
        ray=ray,
        slurm=slurm,
        kubernetes=kubernetes,
        owner=owner,
        prune=prune,
    )
    if as_json:
        console.out_json(listed)
    else:
        console.out(str(listed))
