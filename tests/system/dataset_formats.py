"""Writes the BCCD dataset in each supported annotation format."""

import json
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np

FORMATS = "darknet", "ultralytics", "voc", "coco"


def read_bccd(data_root):
    """Yields each image's split, path and labels, as rows of (class, x, y, w, h)."""
    for split in ("train", "valid"):
        for line in (data_root / f"data/bccd/{split}.txt").read_text().split():
            image = data_root / line.removeprefix("../shared/")
            yield split, image, np.array(image.with_suffix(".txt").read_text().split(), float).reshape(-1, 5)


def write_or_link(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def to_pixel_corners(row):
    return (np.concatenate([row[1:3] - row[3:] / 2, row[1:3] + row[3:] / 2]) * [640, 480, 640, 480]).tolist()


def format_voc_xml(rows, names):
    objects = ""
    for row in rows:
        edges = zip(("xmin", "ymin", "xmax", "ymax"), np.add(to_pixel_corners(row), [1, 1, 0, 0]), strict=True)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in edges)
        objects += f"<object><name>{escape(names[int(row[0])])}</name><bndbox>{box}</bndbox></object>\n"
    return f"<annotation><filename>old.jpg</filename><size><width>640</width><height>480</height></size>{objects}</annotation>"


def format_coco_json(samples, names):
    images = [{"id": i, "file_name": image.name, "width": 640, "height": 480} for i, (image, _) in enumerate(samples)]
    boxes = [(i, row[0], to_pixel_corners(row)) for i, (_, rows) in enumerate(samples) for row in rows]
    annotations = [
        {"image_id": i, "category_id": 5 * int(class_id) + 1, "bbox": [x, y, right - x, bottom - y]}
        for i, class_id, (x, y, right, bottom) in boxes
    ]
    annotations.append({"image_id": 0, "category_id": 1, "bbox": [0, 0, 99, 99], "iscrowd": 1})
    categories = [{"id": 5 * i + 1, "name": name} for i, name in enumerate(names)]
    return json.dumps({"annotations": annotations, "images": images, "categories": categories[::-1]})


def write_dataset(data_root, label_format, directory, names=("RBC", "WBC", "Platelets")):
    for split, short_split in (("train", "train"), ("valid", "val")):
        samples = [(image, rows) for image_split, image, rows in read_bccd(data_root) if image_split == split]
        for image, rows in samples:
            image_directories = {
                "darknet": "obj",
                "ultralytics": f"{split}/images",
                "voc": "JPEGImages",
                "coco": f"{short_split}2017",
            }
            write_or_link(directory / image_directories[label_format] / image.name, image)
            if label_format == "voc":
                write_or_link(directory / f"Annotations/{image.stem}.xml", format_voc_xml(rows, names))
            elif label_format != "coco":
                write_or_link(
                    directory / image_directories[label_format].replace("images", "labels") / f"{image.stem}.txt",
                    image.with_suffix(".txt"),
                )
        if label_format == "darknet":
            write_or_link(directory / f"{split}.txt", "".join(f"data\\obj\\{image.name}\r\n" for image, _ in samples))
        if label_format == "voc":
            write_or_link(
                directory / f"ImageSets/Main/{short_split}.txt", "\n".join(image.stem for image, _ in samples)
            )
        if label_format == "coco":
            write_or_link(directory / f"annotations/instances_{short_split}2017.json", format_coco_json(samples, names))
    if label_format == "ultralytics":
        write_or_link(directory / "data.yaml", f"train: ../train/images\nval: ../valid/images\nnames: {list(names)}\n")
    elif label_format != "coco":
        write_or_link(directory / "classes.txt", "\n".join(names))
    return directory
