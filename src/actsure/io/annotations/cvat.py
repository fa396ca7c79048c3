"""Frame tags in the export format "CVAT for images 1.1"."""

import re
from xml.etree.ElementTree import Element

from actsure.core.annotation import Annotation
from actsure.errors import InputError
from actsure.io.annotations.builder import AnnotationBuilder, group_by
from actsure.io.annotations.source import AnnotationFile
from actsure.io.media import get_media_name, get_media_stem, is_file_name
from actsure.io.tables.reader import parse_split_name


def read_cvat(source: AnnotationFile) -> list[Annotation]:
    root = source.xml
    if root.find("image/tag") is None:
        raise InputError(
            f"{source} contains no tags, and shapes and tracks are not read. Tag the frames and "
            "export as 'CVAT for images 1.1': the export for video drops tags."
        )
    tasks = {task.findtext("id"): task for task in root.iterfind("meta/project/tasks/task")}
    single_task = next(iter(root.findall("meta/task") + root.findall("meta/job")), Element("task"))
    annotations = []
    for task_id, images in group_by(
        lambda i: i.get("task_id") if tasks else None, root.iterfind("image")
    ).items():
        task = tasks[task_id] if tasks else single_task
        video_name = _get_text(task, "source") or ("" if tasks else _get_text(root, "meta/source"))
        name = video_name or _get_text(task, "name") or source.stem
        name = get_media_stem(name) if is_file_name(name) else name
        builder = AnnotationBuilder(name, str(source))
        if any(image.find("tag") is not None for image in images):
            annotations.append(_read_task(builder, task, images, video_name))
        else:
            source.add_note(f"{builder.recording} has no tags, and is skipped.")
    return annotations


def _get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _get_frame_index(image: Element) -> int:
    match = re.fullmatch(r"frame_(\d+)(\.\w+)?", image.get("name", ""))
    return int(match[1] if match else image.attrib["id"])


def _read_task(
    builder: AnnotationBuilder, task: Element, images: list[Element], video_name: str
) -> Annotation:
    step_match = re.search(r"step\s*=\s*([1-9]\d*)", _get_text(task, "frame_filter"))
    step = int(step_match[1]) if step_match else 1
    frames = sorted((_get_frame_index(image), index) for index, image in enumerate(images))
    first_frame, last_frame = (int(_get_text(task, f"{e}_frame") or 0) for e in ("start", "stop"))
    # A project's frame numbers run on over its tasks.
    if images[0].get("task_id") and frames[-1][0] > last_frame > 0:
        if len(frames) != int(_get_text(task, "size") or len(frames)):
            raise InputError(
                f"{builder.source} omits frames of {builder.recording}. Export its task."
            )
        frames = [(frame - frames[0][0] + first_frame, index) for frame, index in frames]
    end = max(frames[-1][0], last_frame) + 1
    runs_by_label: dict[str, list[list[int]]] = {}
    for frame, index in frames:
        for tag in images[index].iterfind("tag"):
            runs = runs_by_label.setdefault(tag.attrib["label"], [])
            if not (runs and frame <= runs[-1][1]):
                runs.append([frame, frame])
            runs[-1][1] = min(frame + step, end)
    intervals = ((a, b, label) for label, runs in runs_by_label.items() for a, b in runs)
    for start, stop, label in sorted(intervals):
        builder.add_interval(f"{builder.source}, frame {start}", label, start, stop)
    first_frame = min(frames[0][0], first_frame)
    # A task that skips frames or starts after frame 0 does not determine the video duration.
    covers_all_frames = first_frame == 0 and step == 1
    builder.restrict_to(first_frame, None)
    return builder.build(
        unit="frames",
        per_frame=covers_all_frames,
        duration=end if covers_all_frames else None,
        media=(get_media_name(video_name),) if video_name else (),
        split=parse_split_name(_get_text(task, "subset")),
    )
