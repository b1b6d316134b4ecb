"""Tiny random pipelines."""

import warnings

import diffusers
import numpy as np
import pytest
import torch


@pytest.fixture(autouse=True)
def _hide_diffusers_use_of_old_numpy():
    warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "diffusers")


@pytest.fixture(scope="session")
def unet():
    torch.manual_seed(0)
    return diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(8,),
        layers_per_block=1,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=4,
        add_attention=False,
    ).eval()


@pytest.fixture
def unconditional(unet):
    pipe = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="session")
def vae():
    torch.manual_seed(0)
    return diffusers.AutoencoderKL(
        block_out_channels=(4,), norm_num_groups=2, sample_size=8, shift_factor=0.0
    ).eval()


@pytest.fixture
def stable(vae):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8,),
        layers_per_block=1,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=4,
    ).eval()
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipe = diffusers.StableDiffusionPipeline(
        vae, None, None, unet, scheduler, None, None, requires_safety_checker=False
    )
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture
def embeddings():
    prompts, negatives = torch.randn(2, 2, 3, 8, generator=torch.Generator().manual_seed(0))
    return {"prompt_embeds": prompts, "negative_prompt_embeds": negatives}


@pytest.fixture
def flux(vae):
    torch.manual_seed(0)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=1,
        joint_attention_dim=8,
        pooled_projection_dim=8,
        axes_dims_rope=(2, 2, 4),
    ).eval()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipe = diffusers.FluxPipeline(scheduler, vae, None, None, None, None, transformer)
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture
def photos():
    return np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
