"""Every key, with its default. None means that it is chosen from the data or the machine."""

from ml_collections import ConfigDict

from detect.configs import component, group, nms


def get_config() -> ConfigDict:
    data = group(
        sources=(),  # --data
        validation=None,  # --val-data
        images=None,  # --images
        label_sources=(),  # --label-data
        label_share=0.5,  # The fraction of each batch that comes from them.
        tree=None,  # --tree
        map=None,  # darknet's .map file, from the classes of --data to the tree's nodes.
        train_split=None,  # Names of splits, joined with +.
        val_split=None,  # "none" for no validation, or "holdout" for part of the training data.
        test_split=None,
        holdout=0.15,  # The fraction held out, which is the default for unsplit data.
        deduplicate=True,  # Keeps copies of scored images out of training, judged by their pixels.
        unlabelled="auto",  # Images with no label file: "background", "skip", or by their share.
        classes=None,  # The classes to keep, in order.
        size_mismatch="refuse",  # Or "rescale" or "keep" the boxes of an image of another size.
        skip_unreadable=False,
        check_images=None,  # Whether to read every image at the start, however slow that is.
        difficult=True,  # Whether to train on boxes that are marked difficult.
        background=True,  # Whether to train on images with no objects.
        resolution=1.0,  # A factor on model.image_size, if that is chosen from the data.
        canvas=None,  # Larger images are shrunk to this long side before augmentation.
        max_boxes=None,  # An image with more boxes gives a random subset each time it is loaded.
        keep_on_device=True,  # If the decoded images fit there.
        feature_megabytes=2000,  # The most memory that stored features take.
    )
    model = component(
        "detect.models:ssd",
        image_size=300,
        backbone=component("detect.nets:VGG16"),
        priors=component("detect.ops:ssd_priors"),
        resize=group(mode="stretch", filter="smooth"),
        nms=nms(score_threshold=0.01, max_candidates=400, max_detections=200),
    )
    train = group(
        steps=4000,  # Overriding one of these three lengths turns off the others.
        epochs=None,  # --epochs
        minutes=None,  # --minutes, from start to exit.
        patience=None,  # End after this many evaluations with no better score.
        batch_size=32,  # Over all devices and hosts.
        scale_to_batch=None,  # Another batch size; rescales learning rate, warm-up and steps.
        micro_batches=1,  # Gradient accumulation: the batch is split into this many parts.
        repeats=1,  # Above 1, a frozen backbone's features are stored and used so many times.
        crop_size=(),  # The input's size in training, if not model.image_size.
        multi_scale=(),  # The minimum and maximum factor on the input size. Empty is off.
        clip_norm=0.0,  # 0 is off.
        average_decay=0.0,  # The decay of the weights' EMA. 0 is off.
        freeze=(),  # Such as ("backbone/conv1_*",).
        backbone_rate=None,  # A factor on the backbone's learning rate.
        head_rate=None,  # The same for the neck and the head.
        init_rate=None,  # A factor on all learning rates, for a model that --init has trained.
        precision="auto",  # bfloat16 wherever it is faster than float32.
        platform=None,  # "cpu", "gpu" or "tpu" refuses any other.
        log_every=100,
        eval_every=1000,
        checkpoint_every=1000,
        checkpoint_minutes=10.0,  # Also save after this long without a checkpoint. 0 is off.
        deterministic=False,  # Bitwise reproducible on a GPU, but slower.
        writers=(),  # Where the metrics also go: "wandb", "mlflow".
        profile=False,  # Writes a trace of a few steps.
    )
    return group(
        seed=0,
        init=None,  # --init
        follow_init=False,  # Whether the network of --init replaces this config's.
        pretrained="auto",  # Or only the usual "backbone"; "none"; a path; timm/NAME on the hub.
        teacher=None,  # A model whose outputs the loss gets.
        task=None,  # A component that changes the whole Task.
        data=data,
        augment=component("detect.ops:ssd_augment"),
        model=model,
        loss=component("detect.losses:ssd_loss", matcher=component("detect.ops:match_bipartite")),
        optimizer=component("detect.engine:sgd", learning_rate=1e-3),
        schedule=component("detect.engine:cosine"),
        train=train,
        eval=group(metric=None, image_size=None, batch_size=None),  # The batch is per device.
    )
