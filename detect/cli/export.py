"""`detect export`."""

from argparse import Namespace

from detect import api
from detect.cli import Outcome, process


@process.tuned()
def run(args: Namespace) -> Outcome:
    options = ("format", "precision", "nms", "data", "images", "classes", "image_size", "trust")
    outcome = api.export(args.model, args.out, **{name: getattr(args, name) for name in options})
    lines = [f"Wrote {', '.join(outcome['files'])}."]
    if "scores" in outcome:
        lines[0] += f" On {outcome['images']} images:"
        for precision, scores in outcome["scores"].items():
            lines.append(f"  {precision:<8}" + "".join(f"  {k} {x:.3f}" for k, x in scores.items()))
    elif args.precision == "float32":
        lines[0] += " The export agrees with the model."
    else:
        lines[0] += " Before its weights were rounded, it agreed with the model. --data scores it."
    return Outcome(outcome, "\n".join(lines))
