"""The loss of the slide networks, for labels that may allow several classes."""

from keras import ops

from gbmcore.segmentation.training.base_trainer import CROP_AXES, BaseTrainer, stack_scores
from gbmcore.segmentation.training.network import Tensor, resize_twofold

EXCLUDED_LOGIT = -1e4


class SlideTrainer(BaseTrainer):
    """There is no Dice loss, which makes the network overconfident about look-alikes."""

    def call(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """Return three rows: each crop's loss, and its intersection and union with the label in pixels."""
        images, allowed = inputs[0], ops.cast(inputs[1], "float32")
        logits = ops.log_softmax(resize_twofold(ops.cast(self.network(images), "float32"), "bilinear"))
        # The cross-entropy of the set of allowed classes, which is 0 where every class is allowed.
        entropy = -ops.logsumexp(logits + (1 - allowed) * EXCLUDED_LOGIT, axis=-1, keepdims=True)
        losses = ops.mean(entropy, CROP_AXES)
        is_certain = ops.cast(ops.sum(allowed, axis=-1, keepdims=True) == 1, "float32")
        expected = (allowed * is_certain)[..., 1:]
        predicted = ops.exp(logits[..., 1:]) * (expected + 1 - allowed[..., 1:])
        return stack_scores(losses, predicted > 0.5, expected > 0.5)
