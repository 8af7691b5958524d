"""Ablation of the techniques from Ginley et al. 2021: the fast recipe with all, then without each.

The step count is fixed, so the machine's speed has no effect. The labels are few, so that the techniques
matter: a corner of one myelin image and, as the rare case, a smaller one of another with reversed contrast.
"""

import tempfile
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer

from benchmarks.labelled import crop_example, evaluate_model, load_myelin
from gbmcore.segmentation.training import augmentation, schedule
from gbmcore.structures.gbm import fast_recipe, synthetic_dataset
from gbmcore.structures.gbm.training import train_on_examples

VARIANTS = {
    "all": nullcontext(),
    "no mesh warp, as in the recipe": patch.object(fast_recipe, "CropSource", augmentation.CropSource),
    "no gamma shift": patch.object(augmentation, "GAMMA_SD", 0),
    "no extra weight for the rare case": patch.object(augmentation, "AREA_POWER", 1),
    "no polynomial decay": patch.object(schedule, "DECAY_POWER", 0),
}


def main(steps: int = 500, seeds: int = 3) -> None:
    (common, rare, _), others = load_myelin("train"), load_myelin("test")
    rare = replace(rare, pixels=255 - rare.pixels)
    examples = [crop_example(common, np.s_[:600, :600]), crop_example(rare, np.s_[:200, :200])]
    tests = {
        "other animals": others,
        "those at gamma 2": [replace(e, pixels=(e.pixels**2.0 / 255).astype(np.uint8)) for e in others],
        "the rest of the rare image": [crop_example(rare, np.s_[200:])],
    }
    print(f"Dice, for each seed, on: {'; '.join(tests)}")
    warped = partial(augmentation.CropSource, warp_fraction=synthetic_dataset.WARP_FRACTION)
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.multiple(fast_recipe, MAX_STEPS=steps, CropSource=warped),
    ):
        for name, variant in VARIANTS.items():
            dice = []
            for seed in range(seeds):
                with variant, patch.object(fast_recipe, "SEED", seed):
                    train_on_examples(examples, model := Path(directory, f"{name} {seed}"))
                dice.append(
                    [np.mean([evaluate_model(model, e).dice for e in group]) for group in tests.values()]
                )
            print(f"{name}:", *np.transpose(dice).round(3), flush=True)


if __name__ == "__main__":
    typer.run(main)
