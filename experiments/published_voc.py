"""The papers' runs on VOC 2007 and 2012, with the scores to expect. NOT YET REPRODUCED HERE.

The data is the VOCdevkit folder with both years.
"""

from sizes import published_run

from detect.cli.experiment import main

INIT_OPTIONS = {
    "--darknet19": ("darknet19_448.conv.23", "darknet's file, or a run of published_imagenet.py"),
    "--extraction": ("runs/imagenet/extraction-seed0", "a run of published_imagenet.py"),
}


def variants(args):
    # Those that need a file come first, so that a missing one is noticed at once.
    return [
        published_run(args, "yolov2_voc", 0.768, init=args.darknet19),
        published_run(args, "yolov1_voc", 0.634, init=args.extraction),
        published_run(args, "ssd300_voc", 0.772),
        published_run(args, "ssd512_voc", 0.798),
    ]


if __name__ == "__main__":
    main(__doc__, variants, seeds=[0], sizes=["full", "quick"], options=INIT_OPTIONS)
