from itertools import islice

from foveal.io.files import find_unused_directory, iter_files, iter_numbered_names


def test_iter_numbered_names_numbers_the_stem():
    names = iter_numbered_names("a", ".ome.tif")
    assert list(islice(names, 3)) == ["a.ome.tif", "a-2.ome.tif", "a-3.ome.tif"]


def test_find_unused_directory_skips_files_and_nonempty_directories(tmp_path):
    (tmp_path / "out" / "child").mkdir(parents=True)
    (tmp_path / "out-2").touch()
    (tmp_path / "out-3").mkdir()
    assert find_unused_directory(tmp_path / "out") == tmp_path / "out-3"


def test_iter_files_skips_hidden_files_and_symlink_cycles(tmp_path):
    (tmp_path / "b").mkdir()
    for name in ("c", "b/x", "a", ".hidden"):
        (tmp_path / name).touch()
    (tmp_path / "b" / "cycle").symlink_to(tmp_path)
    assert list(iter_files(tmp_path)) == [tmp_path / name for name in ("a", "b/x", "c")]
