"""Formats that Treadle knows by sight and does not read, so that it can say so."""

import re
from itertools import islice

from treadle.data.reading.tree import Tree, suffix_of
from treadle.errors import UserError

UNPACK, AS_COCO, AS_PICTURES = "Unpack it", "Export the dataset as COCO", "Convert the pictures to PNG"
AS_FOLDERS = "Write its pictures out as files"
SUFFIXES = {
    suffix: (kind, remedy)
    for suffixes, kind, remedy in [
        (".zip .tar .tgz .gz .7z .rar", "an archive", UNPACK),
        (".tfrecord .tfrecords .tfrec .record", "TFRecord", AS_FOLDERS),
        (".mdb", "LMDB", AS_FOLDERS),
        (".h5 .hdf5", "HDF5", AS_FOLDERS),
        (".arrow", "Arrow", "Save it as Parquet"),
        (".npy .npz", "NumPy's format", "Save pictures and masks as PNG, and labels as CSV"),
        (".pkl .pickle", "a pickle", "Save its labels as CSV"),
        (".mat", "MATLAB's format", "Save its labels as CSV, or its masks as PNG"),
        (".xls .xlsb .ods .numbers", "a spreadsheet of another kind than .xlsx", "Save it as .xlsx or CSV"),
        (".geojson .shp", "a map layer", AS_COCO),
        (".dcm .dicom", "DICOM", AS_PICTURES),
        (".nii .mha .nrrd", "a medical volume", AS_PICTURES),
        (".svs .ndpi .czi", "a microscope's format", AS_PICTURES),
        (".cr2 .cr3 .nef .arw .dng", "a camera's raw format", AS_PICTURES),
        (".jxl", "JPEG XL", AS_PICTURES),
        (".exr .psd .svg", "a kind of picture", AS_PICTURES),
    ]
    for suffix in suffixes.split()
}
NUMBER = r"-?[\d.]+"
BY_CONTENT = {
    ".json": {
        "VGG Image Annotator's JSON": r'"shape_attributes"|"_via_',
        "Supervisely's JSON": r'"classTitle"',
        "Create ML's JSON": r'(?s)\A\[.*"annotations".*"coordinates"',
        "Datumaro's JSON": r'(?s)"items".*"label_id"',
        "BDD100K's JSON": r'"box2d"|"poly2d"',
        "COCO's panoptic format": r'"segments_info"',
        "VoTT's JSON": r'(?s)"asset".*"regions"',
    },
    ".xml": {"CVAT for video": r"<track\s", "LabelMe's XML": r"<pt>"},
    ".txt": {
        "KITTI's format": rf"\A[A-Za-z_]+( {NUMBER}){{14}}",
        "DOTA's format": rf"(?m)^({NUMBER} ){{8}}[A-Za-z]",
        "VisDrone's format": r"\A(\d+,){7}\d,?\s",
        "MOTChallenge's format": rf"\A\d+,-?\d+(,{NUMBER}){{7,8}}\s",
    },
}
FILES_OPENED = 20


def named(tree: Tree, by_suffix: bool = True) -> str:
    """Sentences on the first such file under DATA, or nothing."""
    for suffix, patterns in BY_CONTENT.items():
        paths = tree.candidates(suffix)
        for path in islice(paths, 0, None, 1 + len(paths) // FILES_OPENED):
            try:
                glimpse = tree.disk.glimpse(path)[:4096]
            except UserError:
                continue
            for kind, pattern in patterns.items():
                if re.search(pattern, glimpse):
                    return f"{path} is in {kind}, which Treadle does not read. {AS_COCO}."
    for path in tree.candidates(*SUFFIXES) if by_suffix else ():
        kind, remedy = SUFFIXES[suffix_of(path.name)]
        return f"{path} is {kind}, which Treadle does not read. {remedy}."
    return ""
