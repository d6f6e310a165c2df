"""`detect demo`."""

from argparse import Namespace

from detect import api
from detect.cli import Outcome
from detect.cli.train import summary
from detect.data import drawn
from detect.overrides import typed

PICTURES_SHOWN = 8
DRAWN_AT = 512


def run(args: Namespace) -> Outcome:
    finished = api.train(args.config, workdir=args.workdir, overrides=typed(args.overrides))
    folder = finished.workdir / "predictions"
    folder.mkdir(exist_ok=True)
    unseen = list(drawn.draw_samples("test", PICTURES_SHOWN).pictures or ())
    for picture, found in zip(unseen, finished.load()(unseen, threshold=0.5), strict=True):
        found.draw(at_least=DRAWN_AT).save(folder / str(picture), quality=92)
    text = (
        f"{summary(finished)}\nPictures that it has not seen are in {folder}, with its boxes.\n\n"
        "To train on your own labelled photographs:\n"
        "  detect train --config=finetune --data=FOLDER --workdir=runs/mine"
    )
    return Outcome(finished.scores, text)
