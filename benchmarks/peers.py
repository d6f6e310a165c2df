"""The PyTorch peers, with channels last and a fused optimiser.

Their batches are already on the device, and nothing augments them.
"""

import contextlib

import torch
import torchvision
from harness import seconds_for
from torch import nn
from torchvision.models.detection import ssd300_vgg16

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHANNELS_LAST = {"device": DEVICE, "memory_format": torch.channels_last}
torch.backends.cudnn.benchmark = True


def seconds(call, back_to_back=1, **options):
    """Returns the time of one call, when `back_to_back` of them are launched without waiting."""

    def waited():
        for _ in range(back_to_back):
            call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return seconds_for(waited, **options) / back_to_back


def _throughput(call, batch, modules, compiled):
    if compiled:
        for module in modules:
            module.compile()
    return batch / seconds(call, 5 if DEVICE == "cuda" else 1, at_least=2)


def _training_step(network, loss, optimizer, half):
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if optimizer.endswith("sgd"):
        update = torch.optim.SGD(trainable, 1e-9, momentum=0.9, weight_decay=5e-4, fused=True)
    else:
        update = torch.optim.AdamW(trainable, 1e-9, fused=True)

    def step():
        with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
            value = loss()
        update.zero_grad()
        value.backward()
        update.step()

    return step


def _ssd():
    return ssd300_vgg16(weights=None, weights_backbone=None, num_classes=21).to(**CHANNELS_LAST)


def train_ssd(batch, half, compiled):
    """Returns the training throughput of torchvision's SSD300 with its loss."""
    network, images = _ssd(), list(torch.rand(batch, 3, 300, 300, device=DEVICE))
    corners = 150 * torch.rand(batch, 3, 2, device=DEVICE)
    boxes = torch.cat([corners, corners + 30 + 120 * torch.rand_like(corners)], -1)
    targets = [{"boxes": rows, "labels": torch.arange(1, 4, device=DEVICE)} for rows in boxes]
    step = _training_step(network, lambda: sum(network(images, targets).values()), "sgd", half)
    return _throughput(step, batch, [network.backbone, network.head], compiled)


@contextlib.contextmanager
def _predicting(half):
    """Yields an SSD300 at its cheapest: no candidate reaches its NMS."""
    network = _ssd().eval()
    network.score_thresh = 1.0
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, enabled=half):
        yield network


def predict_ssd(batch, half, compiled):
    images = torch.rand(batch, 3, 300, 300, device=DEVICE)
    with _predicting(half) as network:
        return _throughput(
            lambda: network(images), batch, [network.backbone, network.head], compiled
        )


def one_image(half):
    """Returns the milliseconds from an array on the host to boxes on the host."""
    image = torch.zeros(375, 500, 3, dtype=torch.uint8)
    with _predicting(half) as network:
        return 1000 * seconds(
            lambda: network([image.to(DEVICE).permute(2, 0, 1) / 255])[0]["boxes"].cpu()
        )


def train_bare(layout, half, compiled):
    """Times training of the network from `training.layout`, with its mean square output as loss."""
    if isinstance(layout, str):
        raise RuntimeError(f"detect's own run gave no network: {layout}")
    backbone = _Table(layout["backbone"]) if layout["backbone"] else _ResNet18(layout["frozen"])
    network = _Joined(backbone, _Table(layout["head"]), layout["stride"])
    network(torch.zeros(2, 3, 64, 64))  # Lazy layers learn their widths.
    count = sum(parameter.numel() for parameter in network.parameters())
    assert count == layout["parameters"], f"The peer has {count} parameters."
    network.to(**CHANNELS_LAST)
    images = torch.rand(layout["batch"], 3, *layout["size"]).to(**CHANNELS_LAST)
    step = _training_step(
        network, lambda: network(images).float().square().mean(), layout["optimizer"], half
    )
    return _throughput(step, len(images), [network], compiled)


class _Joined(nn.Module):
    def __init__(self, backbone, head, stride):
        super().__init__()
        self.backbone, self.head, self.stride = backbone, head, stride

    def forward(self, images):
        features = {images.shape[-1] // x.shape[-1]: x for x in self.backbone(images)}
        return self.head(features[self.stride], features)[-1]


class _Table(nn.Module):
    """Runs a table of `detect.nets.tables`, and returns every layer's output."""

    def __init__(self, table):
        super().__init__()
        self.table, self.layers = table, nn.ModuleList(map(_module, table))

    def forward(self, x, features=None):
        outputs = []
        for row, layer in zip(self.table, self.layers, strict=True):
            if row["type"] == "route":
                parts = [outputs[s] if s < 0 else features[s] for s in row["sources"]]
                x = torch.cat(parts, 1) if parts[1:] else parts[0]
            outputs.append(x := layer(x))
        return outputs


def _module(row):
    if row["type"] == "conv":
        shape = (row[key] for key in ("filters", "size", "stride", "padding"))
        layers = [nn.LazyConv2d(*shape, bias=not row["batch_norm"])]
        if row["batch_norm"]:
            layers.append(nn.BatchNorm2d(row["filters"]))
        if row["activation"] == "leaky":
            layers.append(nn.LeakyReLU(0.1, inplace=True))
        return nn.Sequential(*layers)
    modules = {
        "maxpool": nn.MaxPool2d(2),
        "reorg": nn.PixelUnshuffle(2),
        "upsample": nn.Upsample(scale_factor=2),
        "route": nn.Identity(),
    }
    return modules[row["type"]]


class _ResNet18(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        *early, second, third, fourth, _, _ = torchvision.models.resnet18().children()
        self.stages = nn.ModuleList([nn.Sequential(*early), second, third, fourth])
        if frozen:
            self.stages[0].requires_grad_(False).eval()

    def forward(self, x):
        return [x := stage(x) for stage in self.stages]
