"""Permissions of output files, and what remains of a fit when writing fails."""

import errno
import os
import re
import shlex
import stat
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import pymc_cdm as cdm
from pymc_cdm.cli import commands
from pymc_cdm.distributions.likelihoods.emulator_range import EmulatorRangeError
from pymc_cdm.inference import fitting
from pymc_cdm.utils.atomic_files import write_file
from pymc_cdm.utils.csv_output import write_csv_or_fallback
from tests.support.saved_fits import (
    EMULATOR_PATH,
    FORMULAS,
    READ_OPTIONS,
    load_fixture,
    mock_rendering,
    mock_sampling,
)

requires_posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX files or limits")
WRITERS = {
    "fit.nc": lambda path: load_fixture().save(path, overwrite=True),
    "report.html": lambda path: load_fixture().report(path, overwrite=True),
    "summary.csv": lambda path: load_fixture().export(path.parent, overwrite=True),
    "emulator.npz": lambda path: cdm.Emulator.load(EMULATOR_PATH).save(path, overwrite=True),
}


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    """Keep fallback files in `tmp_path`, and skip rendering the report, which is slow."""
    for name in ("temporary", "home", "results"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    mock_rendering(monkeypatch)
    monkeypatch.chdir(tmp_path)


@contextmanager
def limit_file_size(max_bytes):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def fail_writes(monkeypatch, names, error=None):
    """Make writes fail for every file that has one of `names`, or is under such a directory."""
    rename, root = Path.replace, Path.cwd()

    def replace_or_fail(source, destination):
        if destination.is_relative_to(root) and set(names) & {*destination.relative_to(root).parts}:
            raise error or OSError(errno.ENOSPC, "No space left on device")
        return rename(source, destination)

    monkeypatch.setattr(Path, "replace", replace_or_fail)


def mock_failing_check(monkeypatch, error):
    def raise_error(_):
        raise error

    monkeypatch.setattr(cdm.Result, "problems", property(raise_error))


def assert_names_complete_fit(message):
    path = Path(re.search(r"The finished fit is in (.*?\.nc)\.", message)[1])
    assert cdm.load(path).idata.posterior.equals(load_fixture().idata.posterior)
    return path


def run_fit_command(monkeypatch):
    mock_sampling(monkeypatch).table.to_csv("trials.csv", index=False)
    options = " ".join(f"--{name} '{value}'" for name, value in (READ_OPTIONS | FORMULAS).items())
    return commands.main(shlex.split(f"fit trials.csv {options}"))


@requires_posix
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_overwrite_preserves_mode(name, mode, tmp_path):
    (path := tmp_path / name).write_text("old")
    path.chmod(mode)
    WRITERS[name](path)
    assert path.read_bytes() != b"old"
    assert stat.S_IMODE(path.stat().st_mode) == mode


@requires_posix
def test_temporary_file_is_private_from_creation(tmp_path, monkeypatch):
    (path := tmp_path / "file").touch(0o600)
    open_descriptor, modes = os.open, []

    def open_and_record_mode(*args, **kwargs):
        descriptor = open_descriptor(*args, **kwargs)
        modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_and_record_mode)
        write_file(path, b"new", overwrite=True)
    assert modes == [0o600]


def test_new_file_has_default_mode(tmp_path):
    (tmp_path / "expected").touch()
    path = write_file(tmp_path / "file", b"new", overwrite=False)
    assert path.stat().st_mode == (tmp_path / "expected").stat().st_mode


@requires_posix
def test_write_follows_symbolic_link(tmp_path):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "results" / "file")
    with pytest.raises(FileExistsError):
        write_file(link, b"first", overwrite=False)
    write_file(link, b"first", overwrite=True)
    target.chmod(0o600)
    write_file(link, b"second", overwrite=True)
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"second", 0o600)


@requires_posix
def test_write_does_not_replace_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(path, b"content", overwrite=True)
        assert reader.read() == b"content"
    assert path.is_fifo()


@requires_posix
@pytest.mark.parametrize("name", WRITERS)
def test_full_disk_raises_and_preserves_old_file(name, tmp_path):
    WRITERS[name](path := tmp_path / "results" / name)
    expected = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(OSError, match=re.escape(str(path))), limit_file_size(500):
        WRITERS[name](path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == expected


@pytest.mark.parametrize(
    ("full_directories", "expected_directory"),
    [(["results"], "temporary"), (["results", "temporary"], "home")],
)
def test_fit_saves_to_fallback_directory(full_directories, expected_directory, monkeypatch):
    trials = mock_sampling(monkeypatch)
    fail_writes(monkeypatch, full_directories)
    with pytest.warns(UserWarning, match="could NOT be saved to results/fit.nc") as records:
        result = cdm.fit(trials, **FORMULAS, save="results/fit.nc")
    assert assert_names_complete_fit(str(records[0].message)) == result.saved_path
    assert result.saved_path.parents[1].name == expected_directory
    assert not any(list(Path(name).iterdir()) for name in full_directories)


def test_fit_returns_result_if_no_directory_is_writable(monkeypatch):
    trials = mock_sampling(monkeypatch)
    fail_writes(monkeypatch, ["results", "temporary", "home"])
    with pytest.warns(UserWarning, match="could NOT be saved") as records:
        result = cdm.fit(trials, **FORMULAS, save="results/fit.nc")
    assert "finished fit is in" not in str(records[0].message)
    assert result.saved_path is None
    assert result.idata.posterior.equals(load_fixture().idata.posterior)


def test_fit_returns_result_if_checks_raise(monkeypatch):
    trials = mock_sampling(monkeypatch)
    mock_failing_check(monkeypatch, ZeroDivisionError())
    with pytest.warns(cdm.FitWarning, match="checks of the fit failed with ZeroDivisionError"):
        result = cdm.fit(trials, **FORMULAS)
    assert result.idata.posterior.equals(load_fixture().idata.posterior)


@pytest.mark.parametrize(("save", "expected_root"), [(None, "temporary"), ("home/a/b.nc", "home")])
def test_fit_saves_if_interrupted_after_sampling(save, expected_root, monkeypatch):
    trials = mock_sampling(monkeypatch)
    mock_failing_check(monkeypatch, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt) as raised:
        cdm.fit(trials, **FORMULAS, save=save)
    assert assert_names_complete_fit(*raised.value.__notes__).parents[1].name == expected_root


def test_fit_saves_before_raising_emulator_range_error(monkeypatch):
    posterior = load_fixture().posterior
    convergence = replace(posterior.convergence, emulator_limit="The range limits drift.")
    trials = mock_sampling(monkeypatch, replace(posterior, convergence=convergence))
    with pytest.raises(EmulatorRangeError, match="range limits drift") as raised:
        cdm.fit(trials, **FORMULAS, save="results/fit.nc")
    assert cdm.load(assert_names_complete_fit(*raised.value.__notes__)).convergence == convergence


@pytest.mark.filterwarnings("ignore:The fit could NOT be saved")
@pytest.mark.parametrize(("failing_names", "checkpoint_count"), [([], 0), (["fit.nc"], 1)])
def test_checkpoint_remains_until_fit_is_saved(failing_names, checkpoint_count, monkeypatch):
    trials = mock_sampling(monkeypatch)
    monkeypatch.setattr("pymc_cdm.api.sample_posterior", fitting.sample_posterior)
    monkeypatch.setattr(
        fitting, "build_initialized_model", lambda prepared, _: SimpleNamespace(prepared=prepared)
    )
    monkeypatch.setattr(fitting, "run_mcmc", lambda *_: load_fixture().posterior)
    fail_writes(monkeypatch, failing_names)
    cdm.fit(trials, **FORMULAS, save="results/fit.nc", checkpoint="checkpoints")
    assert len(list(Path("checkpoints").iterdir())) == checkpoint_count


def test_fit_saves_if_warning_filter_raises(monkeypatch):
    trials = mock_sampling(monkeypatch)
    warnings.simplefilter("error")
    with pytest.raises(cdm.FitWarning) as raised:
        cdm.fit(trials, **FORMULAS)
    assert_names_complete_fit(*raised.value.__notes__)


@pytest.mark.filterwarnings("default:The fit could NOT be saved")
@pytest.mark.parametrize(("error", "exit_code"), [(None, 2), (KeyboardInterrupt, 130)])
@pytest.mark.parametrize("name", ["results", "subjects.csv", "report.html"])
def test_fit_command_names_saved_fit_after_failure(name, error, exit_code, monkeypatch, capsys):
    fail_writes(monkeypatch, [name], error)
    assert run_fit_command(monkeypatch) == exit_code
    output = capsys.readouterr()
    path = assert_names_complete_fit(output.err)
    assert (path == Path("results/fit.nc")) == (name != "results")
    assert "The report is results" not in output.out


@pytest.mark.filterwarnings("default:The fit could NOT be saved")
def test_fit_command_prints_estimates_if_no_directory_is_writable(monkeypatch, capsys):
    fail_writes(monkeypatch, ["fit.nc"])
    assert run_fit_command(monkeypatch) == 2
    output = capsys.readouterr()
    assert "mean" in output.out
    assert "beside it" not in output.out
    assert "could NOT be written" in output.err
    assert "finished fit is in" not in output.err


def test_csv_is_written_to_fallback_directory(tmp_path, monkeypatch):
    fail_writes(monkeypatch, ["results"])
    table = pd.DataFrame({"estimate": [1.5, 2.5]})
    with pytest.raises(OSError, match="No space left") as raised:
        write_csv_or_fallback(table, tmp_path / "results" / "recovery.csv", overwrite=False)
    [path] = tmp_path.glob("temporary/*/recovery.csv")
    assert str(path) in raised.value.__notes__[0]
    assert pd.read_csv(path).equals(table)


@pytest.mark.parametrize("path", ["data.csv/fit.nc", "data.csv/new/fit.nc"])
def test_write_file_rejects_parent_that_is_a_file(path):
    Path("data.csv").touch()
    with pytest.raises(NotADirectoryError, match=r"data\.csv is a file, not a directory"):
        write_file(path, b"content", overwrite=True)


def test_load_rejects_directory():
    with pytest.raises(IsADirectoryError, match=r"results is a directory\. Name the \.nc file"):
        cdm.load("results")
