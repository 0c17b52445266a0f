"""What a user gets from the built wheel."""

import configparser
import subprocess
import sys
import zipfile


def test_the_wheel_holds_the_whole_package_and_both_entry_points(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, root]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        (listing,) = [name for name in wheel.namelist() if name.endswith("/entry_points.txt")]
        entry_points = configparser.ConfigParser()
        entry_points.read_string(wheel.read(listing).decode())

    sources = (path for path in (root / "pytest_llmeval").rglob("*") if path.is_file())
    assert packed == {p.relative_to(root).as_posix() for p in sources if p.suffix != ".pyc"}
    assert {"pytest_llmeval/py.typed", "pytest_llmeval/cli/starter.yaml"} <= packed
    assert entry_points["pytest11"]["llmeval"] == "pytest_llmeval.plugin"
    assert entry_points["console_scripts"]["llmeval"] == "pytest_llmeval.cli:main"
