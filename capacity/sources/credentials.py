"""Finding and loading the credentials for an API server, as kubectl does."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from capacity.errors import InputError, choices


def default_kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or str(Path("~/.kube/config").expanduser())


def kubeconfig_files(kubeconfig: str) -> list[Path]:
    """Those that exist, of a list of paths such as KUBECONFIG holds."""
    paths = (Path(path).expanduser() for path in kubeconfig.split(os.pathsep) if path)
    return [path.absolute() for path in paths if path.exists()]


def choose_context(kubeconfig: str, context: str | None) -> str:
    """The context's name, once it is known to exist."""
    from kubernetes.config.kube_config import KubeConfigMerger

    files = kubeconfig_files(kubeconfig)
    if not files:
        raise InputError(f"{kubeconfig}: no such kubeconfig; give --kubeconfig FILE, --in-cluster or --from DUMP")
    with _kubeconfig_errors(kubeconfig):
        merged = KubeConfigMerger(kubeconfig)
        names = [str(each["name"]) for each in merged.config["contexts"].value]
        # kubectl takes the first file that sets one; the Python client would take the last.
        currents = (each.get("current-context") for each in merged.config_files.values())
        context = context or next(filter(None, currents), None)
    if not context:
        raise InputError(f"{kubeconfig}: no current context; give --context: {choices('', names)}")
    if context not in names:
        raise InputError(f"{kubeconfig}: no context named {context!r}; {choices(context, names)}")
    return context


def from_kubeconfig(kubeconfig: str, context: str | None) -> Any:
    from kubernetes import client, config

    context = choose_context(kubeconfig, context)
    configuration = client.Configuration()
    with _kubeconfig_errors(kubeconfig), _logged_errors() as plugin_errors:
        config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
    if plugin_errors:
        raise InputError(f"{kubeconfig}: the login plugin of context {context!r} failed: {plugin_errors[0][:400]}")
    if configuration.host == client.Configuration().host:  # The client's default, which nobody asked us to call.
        raise InputError(f"{kubeconfig}: the cluster of context {context!r} names no server")
    return configuration


def from_service_account() -> Any:
    from kubernetes import client, config

    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)
    except config.ConfigException as error:
        raise InputError(f"--in-cluster: this is not a pod with a service account ({error})") from None
    return configuration


@contextmanager
def _kubeconfig_errors(kubeconfig: str) -> Iterator[None]:
    """The client's own messages may quote the file, tokens and all, so they are passed on with care."""
    from kubernetes.config import ConfigException

    try:
        yield
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{kubeconfig}: {f'line {mark.line + 1}: ' if mark else ''}not valid YAML") from None
    except OSError as error:
        raise InputError(f"{error.filename or kubeconfig}: {error.strerror}") from None
    except ConfigException as error:
        raise InputError(f"{kubeconfig}: {str(error).partition('/{')[0]}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"{kubeconfig}: not a valid kubeconfig; check it with `kubectl config view`") from None


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """The client only logs that an exec plugin failed, and goes on without credentials."""
    messages: list[str] = []
    thread = logging.makeLogRecord({}).thread

    def divert(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(record.getMessage())
        return record.thread != thread

    logging.root.addFilter(divert)
    try:
        yield messages
    finally:
        logging.root.removeFilter(divert)
