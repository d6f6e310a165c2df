"""`detect models`."""

from argparse import Namespace

from detect.cli import Outcome
from detect.interop.catalogue import HUB_PREFIX, MODELS


def run(args: Namespace) -> Outcome:
    width = max(map(len, MODELS))
    lines = [
        f"{name:<{width}}  {x.about}. {x.licence}; {x.megabytes} MB from {x.repository}.\n"
        f"{'':<{width}}  {x.score:.3f} {x.scored_on}."
        for name, x in MODELS.items()
    ]
    lines.append(f"\n{HUB_PREFIX}REPO is any OWL-ViT or OWLv2 on the Hugging Face hub.")
    return Outcome([{"name": name} | x._asdict() for name, x in MODELS.items()], "\n".join(lines))
