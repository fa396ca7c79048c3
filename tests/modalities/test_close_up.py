"""The close-up follows the subject, and not the camera."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from actsure.modalities.video.networks import CloseUpEncoder, ImageEncoder, InferenceContext


def render_frame(pan, subject):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 2)
    grey = (120 + 250 * noise).clip(0, 220)[pan[0] : pan[0] + 128, pan[1] : pan[1] + 128]
    image = np.repeat(grey[..., None], 3, 2).astype(np.uint8)
    image[subject[0] - 5 : subject[0] + 5, subject[1] - 5 : subject[1] + 5] = (255, 0, 0)
    return image


@pytest.mark.parametrize("pan", [(30, 30), (44, 22)])
@pytest.mark.parametrize("subject", [(40, 84), (86, 44)])
def test_crop_is_centred_on_subject_despite_pan(pan, subject):
    network_inputs = []

    def run_network(images):
        network_inputs.append(images.numpy())
        return torch.zeros(len(images), 2), torch.ones(len(images), 2, 4, 4)

    context = InferenceContext(torch.device("cpu"), torch.float32, False, 1)
    encoder = CloseUpEncoder(ImageEncoder(run_network, 64, context))
    previous_frame = render_frame((30, 30), (subject[0] - 4, subject[1]))
    features = encoder.encode(
        np.array([[previous_frame, previous_frame, render_frame(pan, subject)]])
    )
    assert np.argwhere(network_inputs[0][0, ..., 0] == 255).mean(0) == pytest.approx(
        [32, 32], abs=10
    )
    assert np.isfinite(features).all() and features[0, 2:8] == pytest.approx(1)
