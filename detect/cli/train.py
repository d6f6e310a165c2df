"""`detect train`."""

from argparse import Namespace

from detect import api, metrics
from detect.assemble.overrides import from_command_line
from detect.cli import Outcome, process


def run(args: Namespace) -> Outcome:
    with process.tuned(distributed=args.distributed):
        finished = api.train(
            args.config,
            workdir=args.workdir,
            data=args.data,
            val_data=args.val_data,
            images=args.images,
            init=args.init,
            minutes=args.minutes,
            epochs=args.epochs,
            label_data=args.label_data,
            tree=args.tree,
            distributed=args.distributed,
            trust=args.trust,
            overrides=from_command_line(args.overrides),
        )
    return Outcome(finished.scores, summary(finished))


def summary(finished: api.Run) -> str:
    """Formats a run's scores, and says where its model is."""
    scores, where = finished.scores, f"The model is in {finished.workdir / 'model'}."
    if skipped := scores.get("skipped_steps"):
        where = f"Steps that were not finite, and were skipped: {skipped:,}.\n{where}"
    if scores["split"] is None:
        return f"There were no validation or test images to score.\n{where}"
    return f"On {scores['split']}, by {metrics.describe(scores)}\n\n{where}"
