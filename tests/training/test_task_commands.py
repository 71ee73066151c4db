"""The commands on shapes, parts, public data sets and plugins."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import public_sets
import pytest
import torch

import pointsmith as ps
from pointsmith.networks import registry

EXAMPLES = Path(__file__).parents[2] / "examples"
PLUGIN = """
from pathlib import Path
from torch import nn
import pointsmith as ps

Path("ran").touch()

@ps.register_model("mine")
class Mine(nn.Module):
    def __init__(self, task, in_channels, num_classes, activation=nn.ReLU):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_channels, 8), activation(), nn.Linear(8, num_classes))

    def forward(self, batch):
        return self.layers(batch.x)
"""


def test_a_classifier_names_each_file(run, classifier, shapes):
    classifier.save("m.safetensors")
    assert (
        "accuracy 100.0, mean class accuracy 100.0, on 6 shapes" in run(f"evaluate {shapes} --model m.safetensors").out
    )
    assert "64 points in the unit ball" in run("info m.safetensors").out
    shutil.copy(shapes / "rod/test/rod_0.ply", "=a.ply")
    Path("cut.ply").write_text("ply")
    assert run("predict cut.ply =a.ply --model m.safetensors -o all.csv", status=1).out.startswith("=a.ply: rod (")
    assert [row[:3] for row in csv.reader(Path("all.csv").read_text().splitlines())][1:] == [["'=a.ply", "2", "rod"]]
    run(f"predict {shapes} --split test --model m.safetensors -o test.json")
    assert [row["code"] for row in json.loads(Path("test.json").read_text())] == [0, 0, 1, 1, 2, 2]
    for options, cause in {
        "-o all.csv": "--overwrite",
        "-o b.ply": ".csv",
        "--category rod": "does not segment parts",
        "--protocol pointcept": "is for scenes",
    }.items():
        assert cause in run(f"predict =a.ply --model m.safetensors {options}", status=1).err


def test_the_shapenet_sample_goes_through_every_command(run, shared):
    data = shared / "data/parts/shapenetpart"
    run(f"train {data} -o m.safetensors --arch pointnet-small --epochs 2 --points 256")
    assert ps.load("m.safetensors").record.categories == {"Skateboard": (44, 45, 46), "Table": (47, 48, 49)}
    scores = json.loads(run(f"evaluate {data} --model m.safetensors --json").out)
    run(f"predict {data} --model m.safetensors -o out")
    again = json.loads(run(f"evaluate {data} --predicted out --json").out)
    assert again["instance_miou"] == scores["instance_miou"] == np.mean(list(scores["categories"].values()))
    shape = next(data.glob("*/04225987/*.txt"))
    assert "as parts of Table" in run(f"predict {shape} --model m.safetensors --category table -o one.ply").out
    assert set(ps.read("one.ply")["classification"]) <= {47, 48, 49}


@pytest.mark.parametrize(
    ("make", "files", "codes", "count"),
    [
        (public_sets.scannet, ["scene0707_00.txt"], {1, 2}, 7),
        (public_sets.kitti, ["sequences/11/predictions/000000.label"], {10, 40}, 300),
        (public_sets.nuscenes, ["lidarseg/test/t77_lidarseg.bin", "test/submission.json"], {3, 11}, 300),
    ],
)
def test_benchmarks_train_score_and_submit(run, make, files, codes, count):
    make(Path("set"))
    run("train set -o m.safetensors --arch ptv3-tiny --epochs 1")
    assert json.loads(run("evaluate set --model m.safetensors --json").out)["points"] in (6, 290)
    run("predict set --model m.safetensors --submission -o out")
    assert sorted(str(path.relative_to("out")) for path in Path("out").rglob("*.*")) == files
    first = Path("out", files[0])
    written = (
        np.loadtxt(first) if first.suffix == ".txt" else np.fromfile(first, "u1" if "bin" in first.name else "<u4")
    )
    assert (len(written), set(written) <= codes) == (count, True)
    for path in files[1:]:
        assert json.loads(Path("out", path).read_text())["meta"]["use_lidar"] is True
    assert "--overwrite" in run("predict set --model m.safetensors --submission -o out", status=1).err
    assert "classes are not" in run("predict set --submission -o other", status=1).err


def test_resuming_a_data_set_keeps_only_what_the_same_model_wrote(run):
    public_sets.kitti(Path("set"))
    for seed in (0, 1):
        run(f"train set -o {seed}.safetensors --arch ptv3-tiny --epochs 1 --seed {seed}")
    command = "predict set --split test -o out --model"
    assert "wrote 1 of 1" in run(f"{command} 0.safetensors").out
    assert "wrote 0 of 1" in run(f"{command} 0.safetensors --resume").out
    assert "not made from the same model" in run(f"{command} 1.safetensors", status=1).err
    assert "wrote 1 of 1" in run(f"{command} 1.safetensors --resume").out

    (output,) = Path("out").rglob("*.ply")
    ps.write(ps.read(output).with_fields(label=np.arange(300) % 3), output)
    assert "has changed since" in run(f"{command} 0.safetensors --resume", status=1).err
    assert ps.read(output)["label"].tolist() == [0, 1, 2] * 100


def test_a_stopped_submission_resumes_and_ends_with_only_its_own_files(run):
    public_sets.kitti(Path("set"))
    run("train set -o m.safetensors --arch ptv3-tiny --epochs 1")
    first = next(Path("set").rglob("11/velodyne/*.bin"))
    second, command = first.with_stem("000001"), "predict set --model m.safetensors --submission -o out"
    second.write_bytes(b"cut")
    run(command, status=1)
    shutil.copy(first, second)
    assert "wrote 1 of 2" in run(f"{command} --resume").out
    assert [path.name for path in Path("out").iterdir()] == ["sequences"]


def test_parts_with_two_truths_are_refused_before_training(run, parts):
    shutil.copytree(parts, "set")
    shape = ps.read("set/rod/train/0.ply")
    ps.write(shape.with_fields(label=shape["label"][::-1]), "set/rod/train/copy.ply")
    command = "train set -o m.safetensors --task part-segmentation --epochs 1"
    assert "same points with different labels" in run(command, status=1).err


def test_a_model_file_names_its_plugin_and_never_imports_it(run, parts, monkeypatch):
    def forget():
        built_in = {name: each for name, each in registry._architectures.items() if name == "ptv3-tiny"}
        monkeypatch.setattr(registry, "_architectures", built_in)

    Path("my.py").write_text(PLUGIN)
    tile = parts / "rod/test/0.ply"
    forget()
    run(f"train {tile} -o m.safetensors --plugin my.py --arch mine --epochs 2")
    Path("ran").unlink()
    forget()
    assert "my.py" in run("info m.safetensors").out
    assert "the plugin my.py" in run(f"predict {tile} --model m.safetensors -o a.ply", status=1).err
    assert not Path("ran").exists()
    for command in (f"predict {tile} --model m.safetensors -o a.ply", f"evaluate {tile} --model m.safetensors"):
        forget()
        run(f"{command} --plugin my.py")
    assert "mine" in run("models --plugin my.py").out
    wrong = run(f"train {parts} -o n.safetensors --task classification --arch mine --epochs 1", status=1)
    assert "logits have the shape" in wrong.err


@pytest.mark.parametrize(("task", "epochs"), [("classification", 80), ("part-segmentation", 8), ("segmentation", 8)])
def test_the_plain_loop_learns(task, epochs, shapes, parts, capsys):
    options = f"{shapes if task == 'classification' else parts} --task {task} --epochs {epochs} --points 48"
    runpy.run_path(str(EXAMPLES / "plain_loop.py"))["main"](options.split())
    *losses, accuracy = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert losses[-1] < 0.8 * losses[0]
    assert accuracy == 1 or epochs < 80


def test_collate_packs_clouds_with_their_targets(parts):
    data = ps.PointDataset(parts, "test", task="part-segmentation", points=50)
    batch, target = ps.collate([data[0], data[3]])
    assert (batch.ptr.tolist(), batch.category.tolist(), list(data.classes)) == ([0, 50, 100], [0, 1], [0, 1, 4, 7])
    assert torch.equal(target, (batch.pos[:, 2] < 0) + torch.tensor([0, 2]).repeat_interleave(50))


def test_two_data_sets_may_not_share_an_output(run):
    public_sets.s3dis(Path("one"))
    public_sets.s3dis(Path("two"))
    assert "would both be written to out/Area_1/office_1.ply" in run("predict one two -o out", status=1).err
    assert not Path("out").exists()
