"""A small SSD that learns from a larger one, as well as from the labels.

    detect demo
    detect train --config=examples/distillation.py --workdir=runs/student

The idea is that of Hinton et al. (2015): the student copies the teacher's softened class
probabilities. Here it also copies its boxes. Both have the same priors, so their outputs line up.
`--config.teacher=MODEL` names another teacher than runs/demo.
"""

import jax
import jax.numpy as jnp
import optax

from detect import losses
from detect.configs import component, demo


def taught_loss(outputs, targets, priors, *, teacher, temperature=2.0, share=0.5):
    """Mixes SSD's loss with the distance from the teacher. A `share` of 1 is the teacher alone."""
    offsets, logits = outputs
    their_offsets, their_logits = teacher
    ours, theirs = (1 - jax.nn.softmax(x)[:, 0] for x in (logits, their_logits))  # Not background.
    # Priors count where the teacher sees an object, and at the student's few worst false alarms.
    weights = theirs.at[jax.lax.top_k(ours - theirs, 8)[1]].set(1)
    divergence = optax.kl_divergence(
        jax.nn.log_softmax(logits / temperature), jax.nn.softmax(their_logits / temperature)
    )
    distance = optax.huber_loss(offsets, their_offsets).sum(axis=1)
    terms = {  # Softening shrinks the gradient by the square of the temperature.
        "teacher_class_loss": share * temperature**2 * (weights * divergence).sum(),
        "teacher_box_loss": share * (theirs * distance).sum(),
    }
    # Counted where the teacher sees an object, since background would swamp a plain mean.
    found = their_logits.argmax(axis=1) > 0
    same = logits.argmax(axis=1) == their_logits.argmax(axis=1)
    agreement = (found & same).sum() / jnp.maximum(found.sum(), 1)

    loss = losses.ssd_loss(outputs, targets, priors)
    terms |= {name: (1 - share) * term for name, term in loss.terms.items()}
    return loss._replace(terms=terms, scalars={"agreement": agreement})


def get_config():
    config = demo.get_config()
    config.model.backbone.filters = (8, 16, 24, 32)  # Half as wide as the teacher.
    config.teacher = "runs/demo"
    config.loss = component("distillation:taught_loss")
    return config
