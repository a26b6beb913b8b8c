"""Classify photos with an exported model, without PyTorch or Treadle: predict_onnx.py MODEL.onnx PHOTO..."""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
metadata = session.get_modelmeta().custom_metadata_map
classes, preprocessing = json.loads(metadata["classes"]), json.loads(metadata["preprocessing"])
width, height = preprocessing["size"]


def prepared(path):
    """The central part of the upright photo, as RGB from 0 to 1 with the channels first."""
    image = Image.open(path)
    is_sideways = image.getexif().get(0x0112, 1) > 4
    image.draft("RGB", (height, width) if is_sideways else (width, height))  # Decodes a large JPEG at a fraction.
    image = ImageOps.exif_transpose(image).convert("RGB")
    scale = preprocessing["central_share"] * min(image.width / width, image.height / height)
    left, top = max(0, (image.width - width * scale) / 2), max(0, (image.height - height * scale) / 2)
    centre = image.resize(
        (width, height), Image.Resampling.BILINEAR, (left, top, image.width - left, image.height - top)
    )
    return np.asarray(centre, np.float32).transpose(2, 0, 1) / 255


(probabilities,) = session.run(None, {"images": np.stack([prepared(path) for path in sys.argv[2:]])})
for path, row in zip(sys.argv[2:], probabilities, strict=True):
    print(json.dumps({"path": path, "label": classes[row.argmax()], "score": float(row.max())}))
