"""Recognising a video dataset, pairing its streams, and scanning its clips."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats import class_folders, clip_lists, label_tables
from treadle.data.formats.tables import Subjects
from treadle.data.listing import Annotation, Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Facts, Sample, fold_case
from treadle.data.scan import digest, measure_samples
from treadle.data.sources.clips import VIDEO_SUFFIXES, StoredClip, clip_at, clips_under, files_of
from treadle.data.sources.images import DamagedImageError, Decoder
from treadle.errors import UserError
from treadle.jobs.video.spec import Stream

NOTHING_FOUND = (
    "Found no labelled clips in {}. Give a folder per class that holds video files or folders of frames, lists of "
    "`folder frame_count label`, or a table of path and label."
)


@dataclass(frozen=True, slots=True)
class Footage:
    """The path of a clip's `second` stream, if any. A scan fills in its `length` and each stream's kind."""

    second: Path | None = None
    length: int = 0
    streams: tuple[Stream, ...] = ()


def streams_of(sample: Sample[Footage]) -> list[StoredClip]:
    second = sample.target.second
    return [clip_at(sample.path), *([clip_at(second, prefers_flow=True)] if second else [])]


def read(source: Path, context: DataContext, split_names: Collection[str], second: Path | None) -> Dataset[Footage]:
    known = [
        Layout("lists", clip_lists.read, overrides=True),
        Layout("table", partial(_in_a_table, read=label_tables.read_stated), overrides=True),
        Layout("folders", partial(_in_folders, plain_only=True)),
        Layout("table", partial(_in_a_table, read=label_tables.read_named)),
        Layout("table", partial(_in_a_table, read=label_tables.read), last_resort=True),
        Layout("folders", partial(_in_folders, plain_only=False), last_resort=True),
    ]
    dataset = recognition.read(source, context, split_names, known, NOTHING_FOUND, ["video"])
    partners = Partners(second) if second else None
    splits = {
        split: [
            Sample(s.name, s.path, Footage(partners.of(s.path) if partners else None), s.label, s.stratum)
            for s in samples
        ]
        for split, samples in dataset.splits.items()
    }
    return Dataset(source, splits, dataset.layout, accounted=dataset.accounted)


def _clips(tree: Tree) -> list[Path]:
    folders = {folder for folder, _ in tree.walk(tree.root)}
    folders |= {folder.parent for folder in folders if folder.name.lower().startswith("flow_")}
    return [clip for clip in clips_under(tree.root) if (clip if clip.is_dir() else clip.parent) in folders]


def _in_folders(tree: Tree, plain_only: bool) -> Dataset[str] | None:
    names = (clip.relative_to(tree.root).as_posix() for clip in _clips(tree)) if tree.is_folder else ()
    return class_folders.read(tree, names, plain_only)


def _in_a_table(tree: Tree, read: Callable[[Subjects, None], Dataset[str] | None]) -> Dataset[str] | None:
    """Read clips that a table lists. Such as Kinetics' own, or Hugging Face's metadata."""
    if not tree.context.layout and clip_lists.find(tree):
        return None
    dataset = read(Subjects(tree, VIDEO_SUFFIXES, partial(_clips, tree)), None)
    return dataset and _with_class_names(tree, dataset)


def _with_class_names(tree: Tree, dataset: Dataset[str]) -> Dataset[str]:
    """Put names in the place of class numbers. UCF-101's lists number the classes, and its classInd.txt names them."""
    lists = [path for path in tree.candidates(".txt") if path.name.casefold() == "classind.txt"]
    rows = (line.partition(" ") for path in lists[:1] for line in tree.lines(path))
    names = {number: name.strip() for number, _, name in rows}
    if not all(sample.label in names for samples in dataset.splits.values() for sample in samples):
        return dataset
    splits = {
        split: Samples.of(samples).annotated(lambda annotation: Annotation(*[names[annotation.label]] * 3))
        for split, samples in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


class Partners:
    """Finds a clip's second stream: the clip whose path within `tree` is the longest ending of its own."""

    def __init__(self, tree: Path) -> None:
        if not tree.exists():
            raise UserError(f"There is nothing at --second-stream {tree}. Say where the second stream is.")
        self._tree = tree
        self.all = list(clips_under(tree)) if tree.is_dir() else [tree]
        self._by_ending = {_parts(path)[-max(1, len(path.relative_to(tree).parts)) :]: path for path in self.all}

    def of(self, clip: Path) -> Path:
        parts = _parts(clip)
        for start in range(len(parts)):
            if partner := self._by_ending.get(parts[start:]):
                return partner
        raise UserError(
            f"--second-stream {self._tree} has no clip for {clip}. Give both trees the same folders and names."
        )


def _parts(clip: Path) -> tuple[str, ...]:
    """Return the parts of a clip's path. Alike for a video file and for a folder of its frames."""
    clip = clip.absolute()
    return tuple(map(fold_case, (clip.with_suffix("") if clip.suffix.lower() in VIDEO_SUFFIXES else clip).parts))


def inspect(samples: Sequence[Sample[Footage]], context: DataContext) -> Iterator[Sample[Footage]]:
    decoder = Decoder(context.max_pixels)

    def measure(sample: Sample[Footage]) -> list[object]:
        first, *others = streams = streams_of(sample)
        facts = first.facts(decoder)
        try:
            both = digest(clip.digest.to_bytes(8) for clip in [facts, *(other.facts(decoder) for other in others)])
        except DamagedImageError as error:
            raise DamagedImageError(f"in its second stream, {error}") from None
        return [facts._replace(digest=both), len(first), ["flow" if clip.is_flow else "rgb" for clip in streams]]

    def sources(sample: Sample[Footage]) -> list[Path]:
        return files_of(sample.path) + (files_of(second, prefers_flow=True) if (second := sample.target.second) else [])

    for sample, found in zip(samples, measure_samples(samples, measure, context, sources), strict=True):
        if found:
            footage = replace(sample.target, length=found[1], streams=tuple(found[2]))
            yield replace(sample, target=footage, facts=Facts(*found[0]))


def require_streams(found: Sequence[Stream], wanted: Sequence[Stream], clip: Path | None) -> None:
    if list(found) != list(wanted):
        raise UserError(
            f"{clip or 'A clip'} has the streams {' and '.join(found)}, and the model {' and '.join(wanted)}. "
            "Check it and --second-stream."
        )
