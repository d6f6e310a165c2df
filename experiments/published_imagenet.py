"""The YOLO papers' classifiers, with the top-1 scores to expect. NOT YET REPRODUCED HERE.

The data has train/ and val/, each with a folder of images for each class. The variant extraction
is the one without batch norm that YOLOv1 starts from.
"""

from sizes import published_run

from detect.cli.experiment import main


def variants(args):
    extraction = published_run(args, "extraction_imagenet", None)._replace(name="extraction")
    if args.size == "full":
        # Without batch norm, the learning rate of Darknet-19's recipe would be far too high.
        plain = {"model.backbone.batch_norm": False, "optimizer.learning_rate": 0.01}
        extraction = extraction._replace(changes=plain)
    return [
        published_run(args, "darknet19_imagenet", 0.729),
        published_run(args, "darknet19_448", 0.765)._replace(after="darknet19_imagenet"),
        extraction,
    ]


if __name__ == "__main__":
    main(__doc__, variants, seeds=[0], sizes=["full", "quick"])
