"""Start a spot training job on two machines: python launch.py ROLE IMAGE s3://BUCKET/PREFIX

It needs version 2 of the SageMaker SDK (pip install "sagemaker<3"), and a wheel of Treadle that
requirements.txt names, both beside this file. docs/scaling.md has the steps.
"""

import sys
from pathlib import Path

from sagemaker.estimator import Estimator

role, image, prefix = sys.argv[1:]
estimator = Estimator(
    image_uri=image,
    role=role,
    source_dir=str(Path(__file__).parent),
    entry_point="train.py",
    instance_type="ml.g5.12xlarge",
    instance_count=2,
    hyperparameters={"task": "classify", "epochs": 30, "learning_rate": 0.001, "batch_size": 256},
    metric_definitions=[
        {"Name": "train:loss", "Regex": r"train/loss=(\S+);"},
        {"Name": "validation:top1", "Regex": r"val/top1=(\S+);"},
    ],
    use_spot_instances=True,
    max_run=4 * 3600,
    max_wait=8 * 3600,
    checkpoint_s3_uri=f"{prefix}/checkpoints",
)
estimator.fit({"train": f"{prefix}/train", "validation": f"{prefix}/val"})
