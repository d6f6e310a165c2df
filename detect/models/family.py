"""What a model family says about itself, so that no other code switches on its name."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from detect.common import components


class Family(NamedTuple):
    """Describes a model builder. Use an instance as the builder's decorator.

    Attributes:
        kind: Whether it learns from boxes or from image labels. None accepts either.
        loss: Its usual loss, as `module:function`, or a function from a spec to that.
        loss_arguments: The keyword arguments that it passes to its loss, so configs omit them.
        darknet_section: The last section of its darknet .cfg file, if darknet can run it.
        learns_from_crops: Whether training on small crops prepares it for whole images.
        stores_features: Whether fine-tuning on a CPU freezes its backbone and stores the features.
    """

    kind: Literal["detector", "classifier"] | None = None
    loss: str | Callable[[Mapping[str, Any]], str] | None = None
    loss_arguments: tuple[str, ...] = ()
    darknet_section: Literal["detection", "region", "softmax"] | None = None
    learns_from_crops: bool = False
    stores_features: bool = False

    def loss_for(self, spec: Mapping[str, Any]) -> str | None:
        """Returns the usual loss of one of its models."""
        return self.loss(spec) if callable(self.loss) else self.loss

    def __call__[Builder: Callable[..., Any]](self, builder: Builder) -> Builder:
        builder.family = self  # type: ignore[attr-defined]
        return builder


def family_of(spec: Mapping[str, Any]) -> Family:
    """Returns the record on a spec's builder, or the defaults if the builder has none."""
    return getattr(components.lookup(spec["fn"]), "family", Family())
