"""`detect configs`."""

from argparse import Namespace

from detect.cli import Outcome
from detect.configs import shipped_configs


def run(args: Namespace) -> Outcome:
    configs = shipped_configs()
    width = max(map(len, configs))
    return Outcome(configs, "\n".join(f"{name:<{width}}  {text}" for name, text in configs.items()))
