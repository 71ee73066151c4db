import numpy as np
import pytest

from pointsmith import PointsmithError
from pointsmith.io import Cloud, convert, labels_of, read, write

XYZ = [[500000.25, 5400000.5, 12.0], [500001.0, 5400002.75, -3.5]]
CLEAN = "x,y,z,intensity\n500000.25,5400000.5,12,7\n500001,5400002.75,-3.5,9\n"
ROWS = CLEAN.partition("\n")[2]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.upper(),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,,\n \n"),
        CLEAN.replace(",12,", ",+1.2E+01,"),
        CLEAN.replace(",", "  \t ").replace("\n", " \n   "),
        *(CLEAN.replace(",", mark) for mark in ";\t |"),
        *(CLEAN.replace(",", mark).replace(".", ",") for mark in ";\t "),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"',
        "Survey of 12 03 2024\n\nUnits: m, EPSG 25832\n" + CLEAN,
        "Höhe über NN\n".encode("cp1252") + CLEAN.encode(),
        "Tile 7,,,\n2024,,,\n" + CLEAN + "# end\n",
        "x,y,z,intensity\nm,m,m,dB\n" + ROWS,
        "//X,Y,Z,Intensity\n2\n" + ROWS,
        "//X,Y,Z,Intensity\n2,,,\n" + ROWS,
        "x y z intensity\nNumber of points: 2\n" + ROWS.replace(",", " "),
        "# x y z intensity\n" + ROWS,
        "X (m) Y (m) Z (m) scalar_Intensity\n" + ROWS.replace(",", " "),
        "I,Northing,Easting,Elevation\n7,5400000.5,500000.25,12\n9,5400002.75,500001,-3.5\n",
        ",x,y,z,intensity\n0,500000.25,5400000.5,12,7\n1,500001,5400002.75,-3.5,9\n",
        'Name,X,Y,Z,Intensity\n"kerb, top",500000.25,5400000.5,12,7\n2,500001,5400002.75,-3.5,9\n',
    ],
)
def test_every_way_of_saving_gives_the_same_cloud(text, saved, tmp_path):
    convert(saved(text), tmp_path / "b.csv")
    for cloud in (read(tmp_path / "a.csv"), read(tmp_path / "b.csv")):
        assert cloud.xyz.tolist() == XYZ
        assert cloud.fields["intensity"].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("row", "fields"),
    [
        ("1.5 2 3", ""),
        ("1.5,2,3,0.6,0,-0.8", "normal_x normal_y normal_z"),
        ("1.5 2 3 0.6 0 -0.8 47.000000", "normal_x normal_y normal_z column_7"),
        ("1,5 2 3 200 100 50", "red green blue"),
        ("1.5 2 3 200 100 50 12", "red green blue column_7"),
        ("1.5 2 3 200 100 50 1 0 0", "red green blue normal_x normal_y normal_z"),
        ("1.5 2 3 200 1 2", "column_4 column_5 column_6"),
        ("1.5 2 3 90 200 100 50", "column_4 column_5 column_6 column_7"),
    ],
)
def test_columns_with_no_header(row, fields, saved):
    cloud = read(saved(f"{row}\n" * 3, "a.txt"))
    assert cloud.xyz.tolist() == [[1.5, 2, 3]] * 3
    assert list(cloud.fields) == fields.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("Dear reader\n", "not a point cloud"),
        (CLEAN + "500002,54", "line 4 of .* has 2 values in place of 4"),
        ("1 2\n" + "1 2 3\n" * 5, "line 2 of .* has 3 values in place of 2"),
        ("1,2,oops\n" + "1,2,3\n" * 5, "line 1 of .* has 'oops'"),
        (CLEAN.replace("500000.25", "#DIV/0!"), "line 2 of .* has '#DIV/0!' for x"),
        (CLEAN + "#REF!,2,3,4\n", "line 4 of .* has '#REF!' for x"),
        (CLEAN + "1,two,3,4\n", "line 4 of .* has 'two' for y"),
        (CLEAN + "1,2,3,bright\n", "line 4 of .* has 'bright' for intensity"),
        ("x;y;z\n1.500;2,5;3\n", "line 2 of .* has '2,5' for y"),
        ("x;y;z\n1.500,25;2,5;3\n", "line 2 of .* has '1.500,25' for x"),
        ('x,y,z\n"1,234",5,6\n', "line 2 of .* has '1,234' for x"),
        ("x,y,z\n1,5,2,5,3,5\n", "names 3 columns, and its rows have 6"),
        ("500000,25,5400000,5,12,5\n" * 3, "commas both between and inside"),
        ("Nr;RW;HW;H\n1;2;3;4\n", "does not say which columns"),
        ("1,5.5,6.5,7.5\n2,5.5,6.5,7.5\n3,5.5,6.5,7.5\n", "point numbers"),
        ("100,5.5,6.5,7.5,CP\n1,5.5,6.5,7.5,GND\n2,5.5,6.5,7.5,GND\n", "point numbers"),
        ("Northing,Easting,RL\n1,2,3\n", "does not say which columns"),
        ("# Y X Level Code\n1 2 3 4\n", "does not say which columns"),
        ("Pt Easting Northing RL\n1 2 3 4\n", "does not say which columns"),
        ("Lon,Lat,Depth\n11.5,48.1,3\n", "does not say which columns"),
        ("x,y,z,Güte\n1,2,3,4\n".encode("cp1252"), "Save it as UTF-8"),
        pytest.param("1," * 5000 + "1\n", "the limit is 4,096", id="wide"),
    ],
)
def test_doubt_and_damage_are_explained(text, message, saved):
    with pytest.raises(PointsmithError, match=message):
        read(saved(text))


def test_what_changes_far_down_a_file(saved):
    cloud = read(saved("1;2;3\n" * 3000 + ";;\n1,5;;nan\n"))
    assert np.array_equal(cloud.xyz[-2:], [[1, 2, 3], [1.5, np.nan, np.nan]], equal_nan=True)


def test_pts_counts_each_scan(saved):
    text = "1\n1 2 3 -900 10 20 30\n2\n4 5 6 5 10 20 30\n7 8 9 5 10 20 30\n"
    cloud = read(saved(text, "a.pts"))
    assert (cloud["intensity"].tolist(), cloud["blue"].tolist()) == ([-900, 5, 5], [30] * 3)
    write(cloud, copy := saved("", "b.pts"))
    assert copy.read_text() == "3\n1 2 3 -900 10 20 30\n4 5 6 5 10 20 30\n7 8 9 5 10 20 30\n"
    with pytest.raises(PointsmithError, match="promises 3 points and it holds 2"):
        read(saved(text[:-17], "a.pts"))


def test_a_copy_keeps_its_dialect(saved, tmp_path):
    cloud = read(saved("Site 4\n//X;Y;Z;R;G;B;Class\n1,5;2;3;9;8;7;1\n"))
    write(cloud.with_fields(Class=[6]), tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == "Site 4\n//X;Y;Z;R;G;B;Class\n1,5;2;3;9;8;7;6\n"
    assert cloud["R"].tolist() == cloud["red"].tolist() == [9]


def test_a_new_field_brings_a_header(saved, tmp_path):
    write(read(saved("1 2 3\n", "a.xyz")).with_fields(classification=[6]), tmp_path / "b.xyz")
    assert labels_of(read(tmp_path / "b.xyz")).tolist() == [6]


def test_a_name_is_never_a_formula(tmp_path):
    write(Cloud(XYZ, {"=1+1": [1, 2]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().startswith("x,y,z,_=1+1\n")


def test_degrees_are_not_taken_for_metres(saved):
    cloud = read(saved("lat,lon,alt\n48.1,11.5,520\n"))
    assert cloud.xyz.tolist() == [[11.5, 48.1, 520]]
    assert cloud.crs.is_geographic


@pytest.mark.parametrize("header", ["lat,lon,h,N", "y,x,z,E", "N,E,H,lat"])
def test_x_and_y_come_from_one_system(header, saved):
    assert read(saved(f"{header}\n48.1,11.5,520,47.2\n")).xyz.tolist() == [[11.5, 48.1, 520]]


def test_three_columns_in_the_usual_order_need_no_name_for_z(saved):
    assert read(saved("Easting,Northing,RL\n1,2,3\n")).xyz.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("row", [",,,7", "NA,NA,NA,7", "NA,NA,NA,NA", ",,3,"])
def test_a_first_point_with_missing_values_is_not_a_title(row, saved):
    cloud = read(saved(CLEAN.replace("\n", f"\n{row}\n", 1)))
    assert np.isnan(cloud.xyz[0, 0])
    assert cloud.xyz[1:].tolist() == XYZ


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("R,G,B,Y,X,Z,Intensity\n200,100,50,2,1,3,4\n", "b.pts", "1\n1 2 3 4 200 100 50\n"),
        ("Northing,Easting,Elevation\n2,1,3\n", "b.xyz", "1 2 3\n"),
        ("lat,lon,alt\n2,1,3\n", "b.xyz", "lat lon alt\n2 1 3\n"),
    ],
)
def test_xyz_and_pts_get_their_usual_columns(text, name, expected, saved, tmp_path):
    assert convert(saved(text), tmp_path / name) == []
    assert (tmp_path / name).read_text() == expected


def test_a_vector_of_large_whole_numbers_stays_exact(saved):
    assert read(saved(f"x,y,z,id[0],id[1]\n1,2,3,{2**63 + 1},0\n"))["id"].tolist() == [[2**63 + 1, 0]]


@pytest.mark.parametrize(
    ("header", "factors"),
    [
        ("X (m),Y (m),Z (m)", [1, 1, 1]),
        ("Easting (ft),Northing (ft),Elevation (ft)", [0.3048] * 3),
        ("x [US ft],y [US ft],z", [1200 / 3937] * 3),
        ("X (m),Y (m),Z (Feet)", [1, 1, 0.3048]),
        ("X[mm],Y[mm],Z[mm]", [0.001] * 3),
        ("X (in),Y (in),Z (Inches)", [0.0254] * 3),
    ],
)
def test_units_in_the_header_are_believed(saved, tmp_path, header, factors):
    path = saved(f"{header},intensity\n{ROWS}")
    for name in ("b.csv", "b.xyz", "b.las"):
        convert(path, tmp_path / name)
        assert list(read(tmp_path / name).metres_per_unit) == pytest.approx(factors, rel=1e-9)
