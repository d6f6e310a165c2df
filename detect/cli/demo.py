"""`detect demo`."""

import io
from argparse import Namespace

from detect import api
from detect.assemble.overrides import from_command_line
from detect.cli import Outcome, process
from detect.cli.train import summary
from detect.common.outputs import write_outputs
from detect.data import synthetic

IMAGES_SHOWN = 8
DRAWN_AT = 512


@process.tuned()
def run(args: Namespace) -> Outcome:
    finished = api.train(
        args.config, workdir=args.workdir, overrides=from_command_line(args.overrides)
    )
    folder, drawings = finished.workdir / "predictions", {}
    unseen = list(synthetic.draw_samples("test", IMAGES_SHOWN).pictures or ())
    for image, prediction in zip(unseen, finished.load()(unseen, threshold=0.5), strict=True):
        drawn = prediction.draw(at_least=DRAWN_AT)
        drawn.save(content := io.BytesIO(), "JPEG", quality=92)
        drawings[folder / str(image)] = content.getvalue()
    write_outputs(drawings, "a drawing of the demo")
    text = (
        f"{summary(finished)}\nImages that it has not seen are in {folder}, with its boxes.\n\n"
        "To train on your own labelled photographs:\n"
        "  detect train --data=FOLDER --workdir=runs/mine"
    )
    return Outcome(finished.scores, text)
