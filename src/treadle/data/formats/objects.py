"""Gathering pictures and their objects into a dataset, for every layout that has objects."""

from pathlib import Path
from typing import Literal

import numpy as np

from treadle.data.formats import turns
from treadle.data.listing import Annotations, OnDisk, Samples
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.data.splits import role
from treadle.data.structures.boxes import Objects, TableBuilder
from treadle.data.structures.keypoints import Skeleton
from treadle.errors import UserError
from treadle.messages import count, some

Wanted = Literal["boxes", "outlines", "keypoints"]
"""What a job learns of each object."""

MOST_UNANNOTATED = 0.1


class Gatherer:
    """One picture gets one set of objects. Where two files give it different ones, neither is believed."""

    def __init__(self, tree: Tree, layout: str) -> None:
        self._tree, self._layout = tree, layout
        self._builder, self._files = TableBuilder(), OnDisk()
        self._splits: dict[str, list[int]] = {}
        self._annotated: set[str] = set()
        self._unannotated: dict[str, list[Path]] = {}
        self._seen: dict[str, list[tuple[str, int, Path]]] = {}
        self._first_skeleton: tuple[Skeleton, Path] | None = None

    def add(self, split: str, picture: Path, objects: Objects, source: Path, repeats: bool = False) -> None:
        """Add a picture with its objects.

        `source` is the file that says so. A list that `repeats` a picture wants it trained on more often.
        """
        if objects.skeleton:
            self._check(objects.skeleton, source)
        content, seen = hash(frozenset(objects.boxes)), self._seen.setdefault(str(picture), [])
        for other_split, other_content, other in seen:
            is_leak = {role(split) or "train", role(other_split) or "train"} == {"train", "val"}
            if content != other_content and (split == other_split or is_leak):
                raise UserError(
                    f"{source} annotates {picture} a second time, and differs from {other}. Keep one, or give one "
                    "file or folder as DATA."
                )
            if split == other_split and not repeats:
                return
        seen.append((split, content, source))
        self._files.append(self._tree.name(picture), picture)
        self._splits.setdefault(split, []).append(self._builder.add(objects))
        if objects.boxes:
            self._annotated.add(split)

    def add_unannotated(self, split: str, picture: Path, empty: Objects) -> None:
        """Add a picture that has no annotation file, unless such pictures are to be skipped."""
        if self._tree.context.unannotated == "skip":
            self._tree.skip(picture, "it has no annotation file")
        else:
            self.add(split, picture, empty, picture, repeats=True)
            self._unannotated.setdefault(split, []).append(picture)

    def _check(self, skeleton: Skeleton, source: Path) -> None:
        first, other = self._first_skeleton = self._first_skeleton or (skeleton, source)
        if skeleton.names != first.names:
            raise UserError(
                f"{source} has {count(len(skeleton.names), 'keypoint')} ({some(skeleton.names)}), and {other} has "
                f"{len(first.names)} ({some(first.names)}). Give them the same keypoints, in the same order."
            )

    def dataset(self) -> Dataset[Objects]:
        """Finish the dataset.

        Samples go in order of name, so that the order in which a layout lists them does not matter.
        """
        table = turns.settle_frames(self._tree, self._builder.table(), self._files)
        table = table if self._tree.context.continues_old_run else table.with_usual_spellings()
        samples = Samples[Objects].unscanned(self._files, Annotations.of(table), np.arange(len(table), dtype=np.int32))
        splits = {}
        for split, rows in self._splits.items():
            members = samples[np.array(sorted(rows, key=self._files.name))]
            # A split without any object is an unlabelled test set, not a set of empty scenes.
            if split in self._annotated or not self._annotated or role(split) in ("train", ""):
                splits[split] = members
                self._require_few_unannotated(split)
            else:
                self._tree.warn(f"Leaving out the split {split}, in which no picture has an object.")
                self._tree.set_aside(map(Path, members.locations()))
        for picture in {picture: None for split in splits for picture in self._unannotated.get(split, ())}:
            self._tree.note(picture, "no annotation file, so taken to show no object")
        return Dataset(self._tree.source, splits, self._layout)

    def _require_few_unannotated(self, split: str) -> None:
        """Refuse a dataset in which many pictures have no annotation file.

        Many pictures without a file are as likely not yet labelled as empty, and would teach a model to miss.
        """
        bare, pictures = self._unannotated.get(split, []), len(self._splits[split])
        if len(bare) > max(1, MOST_UNANNOTATED * pictures) and not self._tree.context.unannotated:
            raise UserError(
                f"{len(bare):,} of {count(pictures, 'picture')} in {split or self._tree.source} have no annotation "
                f"file, such as {bare[0]}. If they show no object, give --unannotated background. If they are not "
                "labelled yet, give --unannotated skip."
            )
