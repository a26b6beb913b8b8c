"""Checkpoints of each family of the transformers library, tiny and random, saved as the library saves them."""

import torch
import transformers

LABELS = ["cat", "Red", "Traffic light", "blue", "aeroplane"]
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "embedding_size": 8, "layer_type": "basic"}
DECODER = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "num_queries": 12}
ENCODER = {"encoder_layers": 1, "encoder_ffn_dim": 32, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
HYBRID = ENCODER | {
    "encoder_hidden_dim": 32,
    "encoder_in_channels": [8, 16, 16],
    "decoder_in_channels": [32] * 3,
    "num_denoising": 8,
}
RT_DETR = HYBRID | {"backbone_config": {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4], **STAGES}}
HGNET = {
    "model_type": "hgnet_v2",
    "out_indices": [2, 3, 4],
    "hidden_sizes": [8, 8, 16, 16],
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 8, 8, 16],
    "stage_mid_channels": [8] * 4,
    "stage_out_channels": [8, 8, 16, 16],
    "stage_num_blocks": [1] * 4,
    "stage_numb_of_layers": [1] * 4,
}
DINOV2 = {
    "model_type": "rf_detr_dinov2",
    "out_indices": [2, 3],
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "image_size": 64,
    "patch_size": 8,
    "num_windows": 2,
}
CONFIGS = {
    "detr": ENCODER | {"backbone": "test_resnet"},
    "rt_detr": RT_DETR,
    "rt_detr_v2": RT_DETR,
    "d_fine": HYBRID | {"backbone_config": HGNET, "depth_mult": 0.34},
    "rf_detr": {"backbone_config": DINOV2, "group_detr": 2, "c2f_num_blocks": 1, "decoder_cross_attention_heads": 2},
}


def save(family, folder):
    """The library starts many weights at or near zero, where all queries would tie, so they are drawn afresh."""
    config = transformers.AutoConfig.for_model(family, **DECODER | CONFIGS[family], id2label=dict(enumerate(LABELS)))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForObjectDetection.from_config(config)
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif name.endswith("weight"):
                weight.uniform_(0.7, 1.3)  # At 1, a norm applied twice would not show.
    model.save_pretrained(folder)
    return folder
