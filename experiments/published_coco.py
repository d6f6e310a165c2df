"""The papers' runs on COCO, with the scores to expect. NOT YET REPRODUCED HERE.

The data is the COCO 2017 folder. These score val2017, and the published scores are of test-dev2015.
"""

from published_voc import INIT_OPTIONS
from sizes import published_run

from detect.cli.experiment import main


def variants(args):
    return [
        published_run(args, "yolov2_coco", 0.216, init=args.darknet19),
        published_run(args, "ssd300_coco", 0.251),
    ]


if __name__ == "__main__":
    options = {"--darknet19": INIT_OPTIONS["--darknet19"]}
    main(__doc__, variants, seeds=[0], sizes=["full", "quick"], options=options)
