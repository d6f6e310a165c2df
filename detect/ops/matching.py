"""Which priors answer for which objects, and which background priors are worth learning from.

A matcher takes (priors, boxes, mask), with `mask` False on padding, and returns each prior's box
index and whether the prior is positive. The index of a negative prior means nothing.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from detect.ops.boxes import distance_iou, iou

Match = tuple[Int[Array, " priors"], Bool[Array, " priors"]]


def match_bipartite(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    threshold: float = 0.5,
) -> Match:
    """Caffe's matching, in which every object gets a prior of its own.

    The free box and free prior that overlap most are paired, again and again, while their IoU is
    above 1e-6. Every other prior takes its best box if their IoU reaches `threshold`. Ties go to
    the lower index.
    """
    overlap = _overlap(priors, boxes, mask)
    box_ids, prior_ids = jnp.arange(len(boxes)), jnp.arange(len(priors))

    # A box and a prior that each prefer the other are paired sooner or later, whatever happens
    # elsewhere. Pairing all such couples at once ends in one or two rounds, not one for each box.
    def pair_couples(state: tuple[Array, Array]) -> tuple[Array, Array]:
        owner, free = state
        on_offer = jnp.where(owner < 0, overlap, -1)
        wanted, hopeful = on_offer.argmax(axis=1), free & (on_offer.max(axis=1) > 1e-6)
        preferred = jnp.where(free[:, None], overlap[:, wanted], -1).argmax(axis=0)
        paired = hopeful & (preferred == box_ids)
        owner = owner.at[jnp.where(paired, wanted, len(prior_ids))].set(box_ids, mode="drop")
        return owner, hopeful & ~paired

    start = jnp.full_like(prior_ids, -1), jnp.asarray(mask)
    owner, _ = lax.while_loop(lambda state: state[1].any(), pair_couples, start)
    return _match_the_rest(owner, overlap, threshold)


def match_best(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    threshold: float = 0.5,
) -> Match:
    """The PyTorch ports' matching, in which two objects can want one prior.

    Each box claims the prior that it overlaps most, if it overlaps any, and the later box wins a
    contested prior. Every other prior takes its best box if their IoU reaches `threshold`.
    """
    overlap = _overlap(priors, boxes, mask)
    claimant = jnp.where(overlap.max(axis=1) > 0, jnp.arange(len(boxes)), -1)
    owner = jnp.full(len(priors), -1).at[overlap.argmax(axis=1)].max(claimant)
    return _match_the_rest(owner, overlap, threshold)


def match_nearest(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    count: int = 5,
) -> Match:
    """Several priors for each object, and as many for a small one as for a large one.

    Each box claims the `count` priors with the highest `distance_iou`, and a contested prior goes
    to the nearer claimant. Ties go to the lower index.
    """
    nearness = lax.stop_gradient(distance_iou(jnp.asarray(boxes)[:, None], priors[:, :4]))
    near, claimed = lax.top_k(nearness, min(count, len(priors)))
    bids = jnp.full_like(nearness, -jnp.inf)
    bids = bids.at[jnp.arange(len(boxes))[:, None], claimed].set(near)
    bids = jnp.where(mask[:, None], bids, -jnp.inf)
    return bids.argmax(axis=0), bids.max(axis=0) > -jnp.inf


def _overlap(priors: Array, boxes: Array, mask: Array) -> Float[Array, "boxes priors"]:
    # Padding scores below every real IoU, so it loses even to a disjoint box.
    return jnp.where(mask[:, None], lax.stop_gradient(iou(boxes, priors[:, :4])), -1)


def _match_the_rest(owner: Array, overlap: Array, threshold: float) -> Match:
    owned = owner >= 0
    index = jnp.where(owned, owner, overlap.argmax(axis=0))
    return index, owned | (overlap.max(axis=0) >= threshold)


def mine_hard_negatives(
    losses: Float[Array, " priors"],
    positive: Bool[Array, " priors"],
    *,
    negatives_per_positive: float = 3.0,
    at_least: int | Int[Array, ""] = 0,
) -> Bool[Array, " priors"]:
    """Marks the negatives with the highest losses; ties go to the lower index.

    It takes `negatives_per_positive` times the positives, rounded down, or `at_least` if that is
    more, or all negatives if there are fewer.
    """
    wanted = jnp.maximum(jnp.int32(negatives_per_positive * positive.sum()), at_least)
    losses = jnp.where(positive, -jnp.inf, lax.stop_gradient(losses))
    cut = jnp.sort(losses, stable=False)[-jnp.clip(wanted, 1, len(losses))]
    above, tied = losses > cut, losses == cut
    return ~positive & (above | (tied & (jnp.cumsum(tied) <= wanted - above.sum())))
