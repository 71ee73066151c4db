import numpy as np
import pytest

import pointsmith as ps
from pointsmith.training.evaluation import compare
from pointsmith.training.scores import count_pairs, score, with_parts


def save(path, codes, shift=0):
    xyz = np.arange(3.0 * len(codes)).reshape(-1, 3) + shift
    ps.write(ps.Cloud(xyz, {"classification": np.array(codes, np.uint8)}), path)
    return path


def compared(tmp_path, truth, predicted, **rules):
    return compare(save(tmp_path / "guess.laz", predicted), save(tmp_path / "truth.laz", truth), **rules)


def test_scores_that_can_be_checked_by_hand(tmp_path):
    scores = compared(tmp_path, [2, 2, 2, 6, 0], [2, 2, 6, 6, 5])
    assert scores.confusion == [[2, 1], [0, 1]]
    assert (scores.classes[2].iou, scores.classes[2].precision, scores.classes[2].recall) == (2 / 3, 1, 2 / 3)
    assert (scores.miou, scores.accuracy) == (pytest.approx(7 / 12), 3 / 4)


def test_map_applies_to_both_sides_at_once(tmp_path):
    assert compared(tmp_path, [3, 5, 2], [4, 3, 2], map={3: 5, 4: 5}).miou == 1
    assert list(compared(tmp_path, [1, 2], [1, 2], map={1: 2, 2: 3}).classes) == [2, 3]
    assert compared(tmp_path, [0, 2], [1, 2], map={0: 1}).points == 2


def test_predicting_an_ignored_class_or_none_is_a_miss(tmp_path):
    scores = compared(tmp_path, [2, 2, 2, 2, 9], [2, 2, 9, 0, 2], ignore=[9])
    assert (list(scores.classes), scores.miou, scores.points) == ([2], 0.5, 4)
    assert (scores.predicted, scores.confusion) == ([2, -1, 9], [[2, 1, 1]])


def test_an_absent_class_is_not_scored_and_an_invented_one_scores_zero():
    truth = np.array([1, 2])
    perfect = score(count_pairs(truth, truth), dict.fromkeys([1, 2, 3], ""))
    assert (perfect.miou, perfect.classes[3].iou) == (1, None)
    assert score(count_pairs(truth, np.array([1, 3])), {}).miou == pytest.approx(1 / 3)


def test_predictions_inside_the_true_folder_are_not_truth(tmp_path):
    save(tmp_path / "a.laz", [2, 2])
    save(tmp_path / "out/a.laz", [2, 6])
    assert compare(tmp_path / "out", tmp_path).accuracy == 0.5


def test_folders_pair_by_name_into_one_confusion_matrix(tmp_path):
    for name, truth, guess in [("a/t", [2, 2, 2], [2, 2, 2]), ("b/t", [6], [2])]:
        save(tmp_path / "truth" / f"{name}.laz", truth)
        save(tmp_path / "guess" / f"{name}.las", guess)
    assert compare(tmp_path / "guess", tmp_path / "truth").confusion == [[3, 0], [1, 0]]
    save(tmp_path / "truth/c/t.laz", [2])
    with pytest.raises(ps.PointsmithError, match="cannot pair"):
        compare(tmp_path / "guess", tmp_path / "truth")


@pytest.mark.parametrize(
    ("truth", "guess", "shift", "cause"),
    [
        ([2, 2], [2], 0, "has 1 points"),
        ([2], [2], 0.02, "different points"),
        ([0], [2], 0, "no labels"),
        ([9], [2], 0, "--ignore"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, truth, guess, shift, cause):
    with pytest.raises(ps.PointsmithError, match=cause):
        compare(save(tmp_path / "guess.laz", guess, shift), save(tmp_path / "truth.laz", truth), ignore=[9])


def test_part_scores_that_can_be_checked_by_hand():
    def pairs(truth, predicted):
        return count_pairs(np.array(truth), np.array(predicted))

    shapes = [("cap", pairs([6, 6, 7], [6, 7, 7])), ("cap", pairs([6], [6])), ("table", pairs([47, 47], [47, 48]))]
    scores = with_parts(score(shapes[0][1], {}), shapes, {"cap": (6, 7), "table": (47, 48, 49)})
    assert scores.categories == {"cap": (0.5 + 1) / 2, "table": (0.5 + 0 + 1) / 3}
    assert (scores.instance_miou, scores.category_miou) == (2 / 3, 0.625)
    assert scores.mean_accuracy == 0.75


def test_rows_with_no_position_are_not_scored(aerial, tmp_path):
    xyz, fields = np.array([[0, 0, 0], [1, 1, 0], [np.nan] * 3, [np.inf] * 3]), {"label": np.array([2, 2, 6, 6], "u1")}
    ps.write(ps.Cloud(xyz, fields), truth := tmp_path / "truth.pcd")
    assert ps.evaluate(aerial, truth).points == compare(truth, truth).points == 2
    ps.write(ps.Cloud(np.nan_to_num(xyz, posinf=0), fields), guess := tmp_path / "guess.pcd")
    with pytest.raises(ps.PointsmithError, match="point 3 is not in the same place"):
        compare(guess, truth)


def test_labels_in_a_column_count_once_when_zero_is_mapped(tmp_path):
    np.savez(path := tmp_path / "a.npz", xyz=np.eye(3), classification=np.array([[0], [2], [2]]))
    assert compare(path, path, map={0: 1}).confusion == [[1, 0], [0, 2]]


def test_a_prediction_that_is_among_the_truth_is_refused(aerial, tmp_path):
    save(tmp_path / "a.laz", [2, 2])
    save(tmp_path / "b.laz", [2, 6], shift=100)
    assert ps.evaluate(aerial, tmp_path).points == 4
    with pytest.raises(ps.PointsmithError, match=r"out/a\.laz hold the same points with different labels"):
        ps.evaluate(aerial, save(tmp_path / "out/a.laz", [2, 6]).parents[1])
