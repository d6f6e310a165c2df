"""`detect train`."""

from argparse import Namespace

from detect import api, metrics
from detect.cli import Outcome
from detect.overrides import typed


def run(args: Namespace) -> Outcome:
    finished = api.train(
        args.config,
        workdir=args.workdir,
        data=args.data,
        val_data=args.val_data,
        images=args.images,
        init=args.init,
        label_data=args.label_data,
        tree=args.tree,
        distributed=args.distributed,
        overrides=typed(args.overrides),
    )
    return Outcome(finished.scores, summary(finished))


def summary(finished: api.Run) -> str:
    """A run's scores, and where its model is."""
    scores, where = finished.scores, f"The model is in {finished.workdir / 'model'}."
    if scores["split"] is None:
        return f"There were no validation or test pictures to score.\n{where}"
    return f"On {scores['split']}, by {metrics.describe(scores)}\n\n{where}"
