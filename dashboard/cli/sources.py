from argparse import Namespace
from datetime import UTC, datetime

from capacity.errors import InputError
from capacity.sources.source import Demo, Dumps, InCluster, Kubeconfig, Source


def source_in(arguments: Namespace) -> Source | None:
    """The source that the flags name, if they name one."""
    for flag in ("kubeconfig", "context"):
        if getattr(arguments, flag) == "":  # An unset shell variable must not mean some other cluster.
            raise InputError(f"--{flag} is empty")
    if "" in (arguments.dumps or ()):
        raise InputError("--from is empty")
    named: dict[str, Source] = {}
    if arguments.kubeconfig or arguments.context:
        named["--kubeconfig" if arguments.kubeconfig else "--context"] = Kubeconfig(
            arguments.kubeconfig, arguments.context
        )
    if arguments.in_cluster:
        named["--in-cluster"] = InCluster()
    if arguments.dumps:
        named["--from"] = Dumps(tuple(arguments.dumps))
    if getattr(arguments, "demo", False):
        named["--demo"] = Demo(epoch=datetime.now(UTC))
    if len(named) > 1:
        raise InputError(f"{' and '.join(named)} name different sources; give one")
    return next(iter(named.values()), None)
