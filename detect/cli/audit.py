"""`detect audit`."""

from argparse import Namespace

from detect import api
from detect.cli import Outcome, process
from detect.metrics.audit import LIKELY

MAX_LINES = 30


@process.tuned()
def run(args: Namespace) -> Outcome:
    options = ("images", "split", "classes", "epochs", "report", "trust")
    records = api.audit(args.model, args.data, **{name: getattr(args, name) for name in options})
    likely = [record for record in records if record["score"] >= LIKELY]
    lines = [f"Labels that are probably wrong, with a score of {LIKELY} or more: {len(likely):,}."]
    for record in likely[:MAX_LINES]:
        label, box = record["label"], [round(x) for x in record["box"]]
        if record["kind"] == "wrong_class":
            label += f" -> {record['suggested_label']}"
        lines.append(
            f"  {record['score']:.2f}  {record['kind']:<11}  {label}  {box}  {record['image']}"
        )
    if len(likely) > MAX_LINES:
        lines.append("--json lists all, and --report=FILE shows them.")
    return Outcome(records, "\n".join(lines))
