"""`detect configs`."""

from argparse import Namespace

from detect.catalogue import shipped_configs
from detect.cli import Outcome


def run(args: Namespace) -> Outcome:
    configs = shipped_configs()
    width = max(map(len, configs))
    return Outcome(configs, "\n".join(f"{name:<{width}}  {text}" for name, text in configs.items()))
