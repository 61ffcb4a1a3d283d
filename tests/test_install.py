import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from workflow_support import HOME


def test_a_wheel_runs_its_presets_and_profiles_in_an_empty_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=HOME,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    script = "import sys, trapvine.cli.main; sys.exit(trapvine.cli.main.main())"
    arguments = [
        "run",
        "-n",
        "-p",
        "--profile",
        "profiles/slurm",
        "--configfile=presets/paper.yaml",
    ]
    planned = subprocess.check_output(
        [sys.executable, "-c", script, *arguments],
        cwd=tmp_path / "empty",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "results/paper/report.html" in planned
    assert "site/trapvine/_home/workflow_scripts/download.py" in planned


def test_every_imported_package_is_declared():
    def plain(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((HOME / "pyproject.toml").read_text())["project"]
    lists = project["dependencies"], *project["optional-dependencies"].values()
    # pydantic pins its core.
    declared = {plain(name) for names in lists for name in names} | {"pydantic-core"}
    files = [*HOME.glob("src/**/*.py"), *HOME.glob("workflow_scripts/*.py")]
    statement = re.compile(r"^ *(?:from (\w+)\S* import |import (\w+)(?:\S*$|\S* as ))", re.M)
    imported = {"".join(names) for file in files for names in statement.findall(file.read_text())}
    assert {"torch", "timm"} <= imported
    packages = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"trapvine"}:
        assert declared & set(map(plain, packages.get(module, [module]))), module


def test_help_imports_nothing_heavy():
    script = "import atexit, sys, trapvine.cli.main; atexit.register(lambda: print(*sys.modules))"
    script += "; trapvine.cli.main.main()"
    words = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True).split()
    assert "check" in words
    assert not {"numpy", "torch", "snakemake", "pydantic"} & set(words)


def test_a_misspelt_config_file_is_one_line(tmp_path):
    trapvine = Path(sys.executable).with_name("trapvine")
    done = subprocess.run(
        [trapvine, "run", "--configfile", "stduy.yaml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.strip().endswith("The config file stduy.yaml does not exist.")
