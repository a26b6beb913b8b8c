"""What type checkers see of the functions that take options. Do not edit: `make docs` generates it."""

import os
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from treadle.config.operation import Data
from treadle.engine.objective import Criterion
from treadle.engine.parts import Extension
from treadle.inspection import audit as auditing
from treadle.inspection import check as checking
from treadle.jobkit.job import AnyJob
from treadle.jobkit.pipeline import Transform
from treadle.training import train as training

class CommonOptions(TypedDict, total=False):
    """Options that are alike in every job."""

    config: str | os.PathLike[str] | None
    """A YAML file of options, which keywords override."""
    weights: str | os.PathLike[str] | None
    """Start from this Treadle model, run folder or timm weights file."""
    cache_features: Literal["on", "off"] | bool | Literal["auto"] | None
    """Compute a frozen backbone's features once. Auto does where that pays and no option needs them afresh."""
    train_split: str | None
    """The split to train on. Auto takes train, or all of an unsplit dataset."""
    val_split: str | None
    """The split to validate on. Auto takes val, valid or validation."""
    val_data: str | os.PathLike[str] | None
    """Validate on this other dataset."""
    val_fraction: float | Literal["auto"] | None
    """Validate on this share of the training split. Auto is 0.2, up to 10,000 samples, if no split serves."""
    group_by: str | None
    """Keep samples together that share a table's column, their folder, or what a pattern finds in their names."""
    exclude: str | os.PathLike[str] | None
    """Leave out the files that this lists: one path a line, or a table with a path column, such as audit.csv."""
    best_by: str | None
    """The metric that picks the best model. Auto is the job's first."""
    seed: int
    """Decides the order, augmentation and start."""
    precision: Literal["bf16", "fp16", "fp32"] | Literal["auto"] | None
    """Auto is the fastest that the device has."""
    deterministic: bool
    """Use only reproducible GPU kernels. CPU runs are reproducible anyway."""
    layout: str | None
    """Read DATA as this layout, such as coco, table or folders, whatever else it holds. Auto recognises it."""
    encoding: str | None
    """The encoding of text files that are not Unicode, such as cp1252 or shift_jis. Auto refuses such files."""
    unannotated: Literal["background", "skip"] | Literal["auto"] | None
    """What a picture without a YOLO or VOC file is. Auto is background, and stops if over a tenth have none."""
    device: str
    """cpu, cuda, cuda:N or mps. Auto takes CUDA, then MPS, then the CPU."""
    workers: int | Literal["auto"] | None
    """Decoding threads and streaming processes. Auto follows the cores."""
    max_pixels: int
    """Refuse images with more pixels than this."""
    eval_batch_size: int | Literal["auto"] | None
    """Samples that are evaluated or predicted at once."""
    cache_dir: str | os.PathLike[str] | None
    """Where decoded images are kept; by default the user's cache folder."""
    cache_limit: int | str
    """Disk space for them, such as 500MB. Larger data is streamed."""
    more_data: Sequence[str | os.PathLike[str]]
    """Further datasets, joined to DATA by the names of their classes."""
    processes: int
    """Processes to start on this machine, one per GPU or on CPUs."""
    capture: bool
    """Replay each step as one CUDA graph."""
    device_cache: bool
    """Keep decoded images in the GPU's memory, where training leaves room for them."""
    out: str | os.PathLike[str] | None
    """The run folder. Auto is runs/TASK-DATA."""
    overwrite: bool
    """Start afresh, and replace the run or the files that are in the run folder."""
    save_seconds: float
    """The longest time between checkpoints."""
    save_every: int | None
    """Save a checkpoint at each multiple of this many steps too."""
    log_every: int
    """Steps between records of the history. Each epoch's end has one too."""
    eval_every: int | Literal["auto"] | None
    """Epochs between evaluations; 0 for never. Auto is 1, or more where a job's evaluation is slow."""
    tracker: Literal["wandb", "mlflow"] | None
    """Send the recipe, curves and metrics there too."""

class AnyJobOptions(CommonOptions, total=False):
    """Options of every job that trains by steps."""

    backbone: str | None
    """Its meaning depends on the job."""
    network: str | os.PathLike[str] | None
    """Its meaning depends on the job."""
    pretrained: bool | Literal[False]
    """Its meaning depends on the job."""
    size: Sequence[int] | int | str | None
    """Its meaning depends on the job."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | Literal["all"] | None
    """Its meaning depends on the job."""
    epochs: int | Literal["auto"] | None
    """Its meaning depends on the job."""
    steps: int | None
    """Its meaning depends on the job."""
    minutes: float | None
    """Its meaning depends on the job."""
    epoch_steps: int | Literal["auto"] | None
    """Its meaning depends on the job."""
    batch_size: int | Literal["auto"] | None
    """Its meaning depends on the job."""
    accumulate: int | Literal["auto"] | None
    """Its meaning depends on the job."""
    patience: int
    """Its meaning depends on the job."""
    optimizer: (
        Literal["sgd", "nag", "adam", "adamw", "muon"] | Literal["auto"] | Literal["sgd", "nag", "adam", "adamw"] | None
    )
    """Its meaning depends on the job."""
    lr: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    momentum: float
    """Its meaning depends on the job."""
    betas: Sequence[float] | float | str
    """Its meaning depends on the job."""
    weight_decay: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    clip: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    head_lr_factor: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    layer_decay: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """Its meaning depends on the job."""
    warmup: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    milestones: Sequence[float] | float | str
    """Its meaning depends on the job."""
    decay_factor: float
    """Its meaning depends on the job."""
    final_lr: float
    """Its meaning depends on the job."""
    ema: float | Literal["auto"] | None
    """Its meaning depends on the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """Its meaning depends on the job."""
    sync_batchnorm: bool
    """Its meaning depends on the job."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Its meaning depends on the job."""
    color: float | Literal["auto"] | None
    """Its meaning depends on the job."""

class ClassifyOptions(CommonOptions, total=False):
    """The options of classify."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: str | os.PathLike[str]
    """A linear layer on the backbone; or, in place of both, an architecture.json or a DARTS genotype."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"]
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float | Literal["auto"] | None
    """How far brightness, contrast and saturation vary. Auto is 0.2, and 0 on cached features."""
    crop: float | Literal["auto"] | None
    """The least share of its area that a random crop keeps; 1 for no cropping. Auto is 0.6, and 1 on cached
    features."""
    cutout: int
    """The side in pixels of a square that is greyed out at random."""
    mixup: float
    """Blend pairs of images, by a Beta distribution with this alpha."""
    cutmix: float
    """Paste part of one image on another, likewise."""
    label_column: str | None
    """The column of a CSV that holds the labels, where that is not plain."""
    balance: bool
    """Draw every class equally often."""
    label_smoothing: float
    """The share of each target that is spread over all classes."""
    cells: int | Literal["auto"] | None
    """The depth. Auto is the search's, or else 20."""
    channels: int | Literal["auto"] | None
    """The width at the first cell. Auto is the search's, or else 36."""
    aux_weight: float | Literal["auto"] | None
    """The weight of an auxiliary head's loss. Auto is 0.4; 0 for no head."""
    drop_path: float | Literal["auto"] | None
    """The rate of dropped edges, reached at the end of the run. Auto is 0.1."""
    teacher: str | os.PathLike[str] | None
    """Learn from the outputs of this run folder or model too."""
    unlabelled: str | os.PathLike[str] | None
    """A folder of more pictures to train on, which --teacher labels."""
    dropout: float
    """Dropout before the linear layer."""

class MultitaskOptions(CommonOptions, total=False):
    """The options of multitask."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["linear"]
    """A linear layer for each column, on the backbone's pooled features."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"]
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"]
    """Flips change positions and directions."""
    color: float | Literal["auto"] | None
    """How far colours vary. Auto is 0.2, and 0 where a column is a number."""
    crop: float
    """The least share of its area that a random crop keeps. Crops change sizes and positions."""
    targets: Sequence[str] | str
    """The columns to learn, each as COLUMN[:class|number|tags][:WEIGHT]; NAME=A+B groups 0/1 columns as tags."""
    label_smoothing: float
    """The share of a class target that is spread over all classes."""

class FaceOptions(CommonOptions, total=False):
    """The options of face."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["embedding", "mobilefacenet"]
    """An embedding layer on the backbone, or MobileFaceNet in place of both."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"]
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float | Literal["auto"] | None
    """How far brightness, contrast and saturation vary. Auto is 0.3, and 0 on cached features."""
    crop: float | Literal["auto"] | None
    """The least share of its area that a random crop keeps; 1 for no cropping. Auto is 0.7, and 1 on cached
    features."""
    embedding_size: int | Literal["auto"] | None
    """Auto is 512, and 128 for MobileFaceNet."""
    loss: Literal["arcface", "cosface", "sphereface", "center", "ring", "softmax"]
    """What to train by."""
    margin: float | Literal["auto"] | None
    """Auto is 0.5 for arcface and 0.35 for cosface."""
    logit_scale: float | Literal["auto"] | None
    """For arcface and cosface. Auto is 64, and 32 below 1,000 identities."""
    margin_warmup: float
    """The share of the run over which their margin grows from nothing."""
    penalty: float
    """The weight, lambda, of the center or ring term."""

class VideoOptions(CommonOptions, total=False):
    """The options of video."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: (
        Literal[
            "motion",
            "tsn",
            "i3d",
            "c3d",
            "r3d_18",
            "mc3_18",
            "r2plus1d_18",
            "s3d",
            "mvit_v1_b",
            "mvit_v2_s",
            "swin3d_t",
            "swin3d_s",
            "swin3d_b",
        ]
        | Literal["auto"]
        | None
    )
    """Auto is motion on DINOv2, i3d on a ResNet, and else tsn, as with several --segments. The rest need no
    backbone."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"]
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float | Literal["auto"] | None
    """How far brightness, contrast and saturation vary. Auto is 0.2, and 0 on cached features."""
    crop: float | Literal["auto"] | None
    """The least share of its area that a random crop keeps; 1 for no cropping. Auto is 0.6, and 1 on cached
    features."""
    segments: int | Literal["auto"] | None
    """Parts of a clip that are each sampled. Auto is 8 for motion and tsn, else 1."""
    frames: int | Literal["auto"] | None
    """Frames from each segment, which tsn stacks as channels. Auto is 1 for motion and tsn, 32 for i3d on a GPU, else
    16."""
    frame_stride: int | Literal["auto"] | None
    """The step between them. Auto is 1 for motion and tsn, else it spans up to 64 frames where clips have them."""
    second_stream: str | os.PathLike[str] | None
    """A parallel tree of clips, or of flow_x and flow_y frames."""
    fusion: Literal["joint", "mean", "max", "first", "second"] | Literal["auto"] | None
    """One joint network for both streams, or two and how to use them. Auto is mean."""
    label_smoothing: float
    """The share of each target that is spread over all classes."""
    dropout: float
    """Dropout before the linear layer."""

class SegmentOptions(CommonOptions, total=False):
    """The options of segment."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["joined", "light", "unet", "fpn", "pspnet", "deeplabv3", "deeplabv3plus"] | Literal["auto"] | None
    """The decoder on the backbone. Auto is joined on frozen DINOv2, light on a tuned one, and else unet."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"] | Literal["auto"] | None
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers. Auto is muon
    for joined, and else adamw."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    teacher: str | os.PathLike[str] | None
    """Learn from the outputs of this run folder or model too."""
    unlabelled: str | os.PathLike[str] | None
    """A folder of more pictures to train on, which --teacher labels."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float
    """How far brightness, contrast and saturation vary."""
    output_stride: int | Literal["auto"] | None
    """Dilate the backbone to 8 or 16. Auto is 8 for pspnet and deeplabv3, 16 for deeplabv3plus, and else 32."""
    aux_weight: float | Literal["auto"] | None
    """The weight of an auxiliary head's loss; 0 for no such head. Auto is 0.4, and 0 for joined and light."""
    loss: Literal["ce", "focal", "dice", "ce+dice", "focal+dice"]
    """ce is cross-entropy."""
    class_weights: Sequence[Literal["none", "balanced"]] | str | Sequence[float] | float
    """For ce and focal: none, balanced (more for rare classes), or a number per class."""
    ignore: int | Literal["auto"] | None
    """The id of pixels that count for nothing. Auto is 255, or stops if that looks like a class."""
    base_size: int | Literal["native"] | Literal["auto"] | None
    """The shorter side to scale images to, or native to leave them. Auto follows the images and the device."""
    scale: Sequence[float] | float | str | None
    """The least and most random scale around --base-size. Auto is 0.75 1.5, and 1 1 on cached DINOv2."""
    turns: bool
    """Turn by random right angles, for aerial and microscope images."""

class DetectOptions(CommonOptions, total=False):
    """The options of detect."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: str | os.PathLike[str] | None
    """Treadle's own onestage or joined; torchvision's fasterrcnn or ssd; or a pretrained RF-DETR, D-FINE, RT-DETR or
    DETR, as hf-hub:OWNER/NAME or as a folder. joined adds a thin branch on the pixels to a transformer. Auto takes it
    on a frozen DINOv2, and else onestage."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"] | Literal["auto"] | None
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers. Auto is muon
    for joined, and else adamw."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float
    """How far brightness, contrast and saturation vary."""
    scale: Sequence[float] | float | str | None
    """The least and most random scale around that at which an image fits. Auto is 0.75 1.33, less in tiles."""
    mosaic: float | Literal["auto"] | None
    """The share of samples that are made of four images. Auto is 0.5, unless the network does better without."""
    max_detections: int | Literal["auto"] | None
    """The most boxes that the network lists at once. Auto is 300, or twice the most in the training data."""
    tile: int | Literal["auto"] | None
    """Cut images into overlapping tiles with a longer side of this many pixels; 0 for whole images. Auto tiles where
    objects would be too small in a whole image."""

class InstanceOptions(CommonOptions, total=False):
    """The options of instance."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["onestage", "joined"] | Literal["auto"] | None
    """Treadle's own detectors. joined adds a thin branch on the pixels to a transformer. Auto takes it on a frozen
    DINOv2, and else onestage."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"] | Literal["auto"] | None
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers. Auto is muon
    for joined, and else adamw."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float
    """How far brightness, contrast and saturation vary."""
    scale: Sequence[float] | float | str | None
    """The least and most random scale around that at which an image fits. Auto is 0.75 1.33, less in tiles."""
    mosaic: float | Literal["auto"] | None
    """The share of samples that are made of four images. Auto is 0.5, unless the network does better without."""
    max_detections: int | Literal["auto"] | None
    """The most objects that the network lists at once. Auto is 30, or twice the most in the training data."""
    tile: int | Literal["auto"] | None
    """Cut images into overlapping tiles with a longer side of this many pixels; 0 for whole images. Auto tiles where
    objects would be too small in a whole image."""

class PoseOptions(CommonOptions, total=False):
    """The options of pose."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["onestage", "joined"] | Literal["auto"] | None
    """Treadle's own detectors. joined adds a thin branch on the pixels to a transformer. Auto takes it on a frozen
    DINOv2, and else onestage."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"] | Literal["auto"] | None
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers. Auto is muon
    for joined, and else adamw."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float
    """How far brightness, contrast and saturation vary."""
    scale: Sequence[float] | float | str | None
    """The least and most random scale around that at which an image fits. Auto is 0.75 1.33, less in tiles."""
    mosaic: float | Literal["auto"] | None
    """The share of samples that are made of four images. Auto is 0.5, unless the network does better without."""
    max_detections: int | Literal["auto"] | None
    """The most objects that the network lists at once. Auto is 30, or twice the most in the training data."""
    tile: int | Literal["auto"] | None
    """Cut images into overlapping tiles with a longer side of this many pixels; 0 for whole images. Auto tiles where
    objects would be too small in a whole image."""

class RotatedOptions(CommonOptions, total=False):
    """The options of rotated."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["onestage", "joined"] | Literal["auto"] | None
    """Treadle's own detectors. joined adds a thin branch on the pixels to a transformer. Auto takes it on a frozen
    DINOv2, and else onestage."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"] | Literal["auto"] | None
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers. Auto is muon
    for joined, and else adamw."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float
    """How far brightness, contrast and saturation vary."""
    scale: Sequence[float] | float | str | None
    """The least and most random scale around that at which an image fits. Auto is 0.75 1.33, less in tiles."""
    mosaic: float | Literal["auto"] | None
    """The share of samples that are made of four images. Auto is 0.5, unless the network does better without."""
    max_detections: int | Literal["auto"] | None
    """The most boxes that the network lists at once. Auto is 300, or twice the most in the training data."""
    tile: int | Literal["auto"] | None
    """Cut images into overlapping tiles with a longer side of this many pixels; 0 for whole images. Auto tiles where
    objects would be too small in a whole image."""
    turns: bool
    """Turn by random right angles, for aerial and microscope images."""

class TrackOptions(CommonOptions, total=False):
    """The options of track."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["siamrpn"]
    """A region proposal head on the correlation of two crops."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str
    """The search crop's side, rounded to a multiple of 32 less 1. The template has half."""
    tune_backbone: Literal["all", "none"] | Literal["auto"] | None
    """Whether the backbone trains. Auto is none where it is pretrained and there are under 1,000 objects."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw", "muon"]
    """nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float | Literal["auto"] | None
    """The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float
    """How far brightness, contrast and saturation vary."""
    stills: str | os.PathLike[str] | None
    """A detection dataset whose objects make training pairs too."""
    negative_pairs: float
    """The share of pairs whose search crop lacks the template's object."""
    patch_pairs: float | Literal["auto"] | None
    """The share that follow a random patch of one frame. Auto is 0.5 below 1,000 objects, and else 0."""
    box_weight: float
    """The weight of the box loss."""

class AnomalyOptions(CommonOptions, total=False):
    """The options of anomaly."""

    backbone: str | None
    """A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. Auto takes
    that of --weights, or else follows the data and the device."""
    network: Literal["bank"]
    """Each patch's distance from the nearest in a bank of good ones."""
    pretrained: bool
    """Download the backbone's pretrained weights, unless --weights is given."""
    size: Sequence[int] | int | str | None
    """A picture keeps its shape, and is scaled to the area of N or WxH. Auto grows with large pictures."""
    tune_backbone: Literal["none"]
    """The backbone never trains."""
    good: Sequence[str] | str
    """The classes that are good. By default, those called good, ok or normal."""
    false_alarms: float
    """The share of good pictures that may be called anomalous."""

class SearchOptions(CommonOptions, total=False):
    """The options of search."""

    backbone: Literal["cells"]
    """A search builds its own."""
    network: Literal["supernet"]
    """A search builds its own."""
    pretrained: Literal[False]
    """A search starts from nothing."""
    size: Sequence[int] | int | str | None
    """The network's input, as N or WxH. Auto follows the images and the device."""
    tune_backbone: Literal["all"]
    """A search trains all of its network."""
    epochs: int | Literal["auto"] | None
    """The run's length. Auto follows the size of the dataset."""
    steps: int | None
    """The run's length in steps, in place of --epochs."""
    minutes: float | None
    """Time a few steps, and take as many as fit in this many minutes."""
    epoch_steps: int | Literal["auto"] | None
    """Steps in an epoch. Auto is one pass over the training data."""
    batch_size: int | Literal["auto"] | None
    """Samples in a step, over all processes and accumulation."""
    accumulate: int | Literal["auto"] | None
    """Compute each batch in this many pieces. Auto is 1, if that fits."""
    patience: int
    """Stop after this many evaluations without a new best; 0 for never."""
    optimizer: Literal["sgd", "nag", "adam", "adamw"]
    """For the supernet's weights."""
    lr: float | Literal["auto"] | None
    """The peak rate. Auto follows the optimiser, backbone and batch."""
    momentum: float
    """For sgd and nag."""
    betas: Sequence[float] | float | str
    """For adam, adamw and muon."""
    weight_decay: float | Literal["auto"] | None
    """Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005."""
    clip: float
    """The largest norm of the weights' gradient; 0 for no clipping."""
    head_lr_factor: float | Literal["auto"] | None
    """The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."""
    layer_decay: float | Literal["auto"] | None
    """Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1."""
    schedule: Literal["cosine", "step", "poly", "constant"]
    """How the rate falls."""
    warmup: float | Literal["auto"] | None
    """Epochs of rising rate. Auto is a half, within 10 to 500 steps."""
    milestones: Sequence[float] | float | str
    """The epochs after which the step schedule decays. Values below 1 are shares of the run."""
    decay_factor: float
    """What the step schedule multiplies the rate by at each milestone."""
    final_lr: float
    """The rate that cosine and poly end at, and that step never passes."""
    ema: float | Literal["auto"] | None
    """Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."""
    compile: Literal["on", "off"] | bool | Literal["auto"] | None
    """torch.compile. Auto uses it on a GPU, when the run is long enough to gain."""
    sync_batchnorm: bool
    """Take BatchNorm's statistics over the batches of all processes."""
    flip: Literal["none", "horizontal", "vertical", "both"] | Literal["auto"] | None
    """Auto is horizontal where the data shows that a mirror changes no class, and else none."""
    color: float | Literal["auto"] | None
    """How far brightness, contrast and saturation vary. Auto is 0.2, and 0 on cached features."""
    crop: float | Literal["auto"] | None
    """The least share of its area that a random crop keeps; 1 for no cropping. Auto is 0.6, and 1 on cached
    features."""
    cutout: int
    """The side in pixels of a square that is greyed out at random."""
    mixup: float
    """Blend pairs of images, by a Beta distribution with this alpha."""
    cutmix: float
    """Paste part of one image on another, likewise."""
    label_column: str | None
    """The column of a CSV that holds the labels, where that is not plain."""
    balance: bool
    """Draw every class equally often."""
    label_smoothing: float
    """The share of each target that is spread over all classes."""
    method: Literal["darts", "spos", "sng", "ddpnas", "random"]
    """How to search."""
    space: Literal["darts", "nas-bench-201"]
    """What to search among."""
    cells: int | Literal["auto"] | None
    """The supernet's depth. Auto follows the device."""
    channels: int | Literal["auto"] | None
    """Its width at the first cell. Auto follows the device."""
    choice_fraction: float
    """The share of the training split that chooses the architecture. The rest trains the weights."""
    max_skips: int | None
    """The most skip connections in the normal cell."""
    second_order: bool
    """darts: differentiate through a virtual step of the weights."""
    arch_lr: float | Literal["auto"] | None
    """darts: Adam's rate. Auto is 3e-4, and more in a short search."""
    arch_weight_decay: float
    """darts: the decay of the architecture's logits."""
    candidates: int | Literal["auto"] | None
    """Other methods: about how many networks to score. Auto follows the device."""
    max_flops: float | str | None
    """spos and random: the most multiply-adds for one image, such as 40M."""
    max_params: float | str | None
    """spos and random: the most parameters, such as 300k."""

@overload
def train(
    task: Literal["classify"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[ClassifyOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["multitask"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[MultitaskOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["face"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[FaceOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["video"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[VideoOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["segment"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[SegmentOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["detect"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[DetectOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["instance"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[InstanceOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["pose"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[PoseOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["rotated"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[RotatedOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["track"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[TrackOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["anomaly"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[AnomalyOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: Literal["search"],
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[SearchOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: str,
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Unpack[AnyJobOptions],
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def train(
    task: AnyJob,
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    criterion: Criterion | None = None,
    transform: Transform | None = None,
    **options: Any,
) -> training.Run:
    """Train a model, or continue the run in `out`.

    `task` is a job's name or a job. The options are the command's, with underscores, and `config` among them.
    `data` is a dataset, or a list of them, whose classes are joined by name.
    `extensions` run after the built-in ones. `criterion(outputs, targets)` returns a batch's mean loss, and replaces
    that of classify, video or segment. `transform(images)` changes each batch of pictures after augmentation.
    Raises `UserError` for what the user can fix, and `Interrupted` after saving when a signal arrives.
    """

@overload
def check(task: Literal["classify"], data: Data, **options: Unpack[ClassifyOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["multitask"], data: Data, **options: Unpack[MultitaskOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["face"], data: Data, **options: Unpack[FaceOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["video"], data: Data, **options: Unpack[VideoOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["segment"], data: Data, **options: Unpack[SegmentOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["detect"], data: Data, **options: Unpack[DetectOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["instance"], data: Data, **options: Unpack[InstanceOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["pose"], data: Data, **options: Unpack[PoseOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["rotated"], data: Data, **options: Unpack[RotatedOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["track"], data: Data, **options: Unpack[TrackOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["anomaly"], data: Data, **options: Unpack[AnomalyOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: Literal["search"], data: Data, **options: Unpack[SearchOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: str, data: Data, **options: Unpack[AnyJobOptions]) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def check(task: AnyJob, data: Data, **options: Any) -> checking.Findings:
    """Say what `train` would see with these options, and draw a sheet of its samples in the run folder."""

@overload
def audit(
    task: Literal["classify"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[ClassifyOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["multitask"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[MultitaskOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["face"], data: Data, *, model: str | os.PathLike[str] | None = None, **options: Unpack[FaceOptions]
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["video"], data: Data, *, model: str | os.PathLike[str] | None = None, **options: Unpack[VideoOptions]
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["segment"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[SegmentOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["detect"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[DetectOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["instance"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[InstanceOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["pose"], data: Data, *, model: str | os.PathLike[str] | None = None, **options: Unpack[PoseOptions]
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["rotated"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[RotatedOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["track"], data: Data, *, model: str | os.PathLike[str] | None = None, **options: Unpack[TrackOptions]
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["anomaly"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[AnomalyOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: Literal["search"],
    data: Data,
    *,
    model: str | os.PathLike[str] | None = None,
    **options: Unpack[SearchOptions],
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(
    task: str, data: Data, *, model: str | os.PathLike[str] | None = None, **options: Unpack[AnyJobOptions]
) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

@overload
def audit(task: AnyJob, data: Data, *, model: str | os.PathLike[str] | None = None, **options: Any) -> auditing.Audit:
    """Find near copies, doubtful labels and odd pictures, and write audit.html and audit.csv in the run folder.

    The options are those of `train`. Boxes and masks are doubted where a trained `model` contradicts them.
    """

def search(
    data: Data,
    *,
    extensions: Sequence[Extension] = (),
    transform: Transform | None = None,
    **options: Unpack[SearchOptions],
) -> training.Run:
    """Search for a network, and write it to `architecture.json` in the run's folder. Otherwise like `train`."""
