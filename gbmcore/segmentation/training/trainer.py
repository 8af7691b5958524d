"""The loss and the optimizer of the GBM's fast network."""

import keras
import numpy as np
from keras import ops

from gbmcore.segmentation.settings import FAST_OUTPUTS, MEMBRANE_ATTRIBUTES
from gbmcore.segmentation.training.base_trainer import CROP_AXES, BaseTrainer, stack_scores
from gbmcore.segmentation.training.network import OUTPUT_LAYER_NAME, GraphNetwork, Tensor, resize_twofold

AUXILIARY_PIXEL_AREA = 4  # the auxiliary outputs are scored at half resolution
DICE_SMOOTHING_PX = 100
IS_MEMBRANE_ATTRIBUTE = np.isin(FAST_OUTPUTS[1:], MEMBRANE_ATTRIBUTES).astype(np.float32)


class Trainer(BaseTrainer):
    def __init__(self, network: GraphNetwork, *, dice_weight: float = 0.0, weight_decay: float = 0.0) -> None:
        optimizer = keras.optimizers.Muon(
            weight_decay=weight_decay or None,
            adam_weight_decay=None,
            momentum=0.9,
            ns_steps=4,
            adam_lr_ratio=2,
            exclude_layers=[OUTPUT_LAYER_NAME],
            global_clipnorm=1.0,
        )
        super().__init__(network, optimizer)
        self.dice_weight = dice_weight

    def call(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """Return three rows: each crop's loss, and its intersection and union with the label in pixels."""
        images, labels, auxiliary_targets, output_weights = inputs
        labels, auxiliary_targets = (ops.cast(each, "float32") / 255 for each in (labels, auxiliary_targets))
        output_weights = ops.expand_dims(output_weights, (1, 2))
        weight, label = labels[..., :1], labels[..., 1:]
        outputs = self.network(images)
        # The boundary is scored where prediction puts it: between the interpolated logits.
        logits = resize_twofold(outputs[..., :1], "bilinear")
        mask_entropy = weight * ops.binary_crossentropy(label, logits, from_logits=True)
        coarse = ops.average_pool(labels, 2, strides=2, data_format="channels_last")
        auxiliary_entropy = ops.binary_crossentropy(auxiliary_targets, outputs[..., 1:], from_logits=True)
        auxiliary_entropy *= coarse[..., :1] * (1 - ops.multiply(1 - coarse[..., 1:], IS_MEMBRANE_ATTRIBUTE))
        entropy = ops.sum(mask_entropy * output_weights[..., :1], CROP_AXES)
        entropy += AUXILIARY_PIXEL_AREA * ops.sum(auxiliary_entropy * output_weights[..., 1:], CROP_AXES)
        losses = images.shape[0] * entropy / (ops.sum(weight) + 1)
        weight *= ops.sign(output_weights[..., :1])  # a crop may have no loss for the membrane
        predicted, expected = ops.sigmoid(logits) * weight, label * weight
        if self.dice_weight:
            intersection = 2 * ops.sum(predicted * label) + DICE_SMOOTHING_PX
            losses += self.dice_weight * (
                1 - intersection / (ops.sum(predicted + expected) + DICE_SMOOTHING_PX)
            )
        return stack_scores(losses, predicted > 0.5, expected > 0.5)
