"""Define the options of `pymc-cdm`, without slow imports so that --help is fast."""

import argparse
from typing import Any, NoReturn

from pymc_cdm.cli.value_parsing import parse_scalar

_PARAMETER_EPILOG = """\
Any other option is a parameter or setting of the model:
  --drift "0 + C(jitter)"   a formula          --guess 1   the formula 1: one value a subject
  --ndt 0.3                 fixed, in seconds  --sigma 1.0 fixed at one
Repeat a parameter to give a formula for each peak."""
_VALUE_EPILOG = """\
Any other option is the value of a parameter, in seconds and radians:
  --ndt 0.3  --drift "difficulty: easy=3, hard=1.5"
Repeat a parameter to give a value for each peak."""


class Parser(argparse.ArgumentParser):
    """A parser that raises ValueError on errors and omits options that were not passed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            **options,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")

    @property
    def options(self) -> list[str]:
        return list(self._option_string_actions)


def _parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.strip(), value.strip()


def _add_pair_option(group: Any, option: str, metavar: str, help_text: str) -> None:
    """Add a repeatable `option` whose NAME=VALUE arguments are collected as pairs."""
    group.add_argument(option, type=_parse_pair, action="append", metavar=metavar, help=help_text)


def _add_scale_options(group: Any) -> None:
    group.add_argument("--period", help="of a circular scale: 360, 180, 2pi, pi or any number")
    group.add_argument(
        "--bounds", type=float, nargs="+", metavar="END", help="LOW HIGH, or X0 X1 Y0 Y1 of a plane"
    )
    group.add_argument("--deadline", type=parse_scalar, help="in the unit of the RTs")


def _add_trial_options(parser: Parser) -> None:
    """Add the options that correspond to the arguments of `read_trials`."""
    parser.add_argument(
        "source", nargs="+", help="CSV, TSV, Excel or Parquet files, or a directory"
    )
    group = parser.add_argument_group(
        "trials", "A position is X,Y on a plane, and POLAR,AZIMUTH on a sphere."
    )
    group.add_argument("--rt", required=True, metavar="COLUMN")
    for name in ("response", "subject", "cue"):
        group.add_argument(f"--{name}", metavar="COLUMN")
    group.add_argument("--target", action="append", metavar="COLUMN", help="repeat for several")
    group.add_argument(
        "--non-targets", action="extend", nargs="+", metavar="COLUMN", help="the other items"
    )
    group.add_argument("--error", metavar="COLUMN", help="in place of --response")
    group.add_argument("--error-sign", metavar="SIGN", help="'target - response', if reversed")
    _add_scale_options(group)
    group.add_argument("--elevation", action="store_true", help="in place of a polar angle")
    group.add_argument("--rt-unit", choices=["s", "ms"])
    group.add_argument("--rt-bounds", type=parse_scalar, nargs=2, metavar=("LOW", "HIGH"))
    group.add_argument("--query", help="which rows are trials, as in 'block > 1'")
    _add_pair_option(group, "--missing", "COLUMN=CODE", "a code for no value; repeat for more")
    group.add_argument("--subject-pattern", metavar="REGEX", help="finds the subject in file names")
    group.add_argument("--sheet", help="of a workbook")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="if it is ambiguous")
    group.add_argument("--encoding", help="of text files; utf-8 by default")
    group.add_argument("--no-check-units", dest="check_units", action="store_false")


def _add_design_options(parser: Parser) -> None:
    """Add the options that describe a simulated study."""
    group = parser.add_argument_group("design")
    group.add_argument("--subjects", type=int, metavar="N", help="12 by default")
    group.add_argument("--trials", type=int, metavar="N", help="a subject and cell; 100 by default")
    _add_pair_option(group, "--conditions", "NAME=A,B", "levels within subjects; repeat for more")
    _add_pair_option(group, "--between", "NAME=A,B", "levels between subjects")
    _add_scale_options(group)
    group.add_argument("--dimensions", type=int, metavar="N", help="3 or 4 for a (hyper)sphere")
    group.add_argument("--targets", type=int, metavar="N", help="a trial")
    group.add_argument(
        "--non-targets", type=int, nargs="+", metavar="N", help="a trial; several for set sizes"
    )
    group.add_argument("--cues", type=parse_scalar, nargs="+", metavar="OFFSET", help="or none")
    _add_pair_option(group, "--subject-sd", "PARAMETER=SD", "on the link scale")


def _add_model_options(parser: Parser, *, has_seed: bool = True) -> Any:
    """Add the model options, and return their argument group."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model", help="circular by default; also cue_race, spatial, spherical and others"
    )
    _add_pair_option(group, "--links", "PARAMETER=LINK", "log, logit, softplus or identity")
    if has_seed:
        group.add_argument("--random-seed", type=int, metavar="N", default=1, help="1 by default")
    return group


def _add_prior_option(group: Any) -> None:
    _add_pair_option(group, "--priors", "NAME=PRIOR", "as in 'drift=Gamma(2, 1)'")


def _add_sampling_options(parser: Parser) -> Any:
    """Add the model, prior and sampling options, and return the sampling argument group."""
    model = _add_model_options(parser)
    _add_prior_option(model)
    model.add_argument("--likelihood", help="exact, emulator, kde or abc")
    group = parser.add_argument_group("sampling")
    group.add_argument("--sampler", help="blocked by default; also nutpie, or smc for ABC-SMC")
    for name in ("draws", "tune", "chains", "cores", "target-ess"):
        group.add_argument(f"--{name}", type=int, metavar="N")
    group.add_argument("--no-progressbar", dest="progressbar", action="store_false")
    return group


def build_parsers() -> tuple[Parser, dict[str, Parser]]:
    """Return the main parser, and the parser of each command by name."""
    main_parser = Parser(prog="pymc-cdm", description="Diffusion models of continuous decisions.")
    main_parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = main_parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=Parser)

    def add_command(
        name: str, description: str, default_output: str | None, output_help: str, epilog: str = ""
    ) -> Parser:
        parser = subparsers.add_parser(
            name, help=description, description=description, epilog=epilog
        )
        parser.add_argument(
            "--out",
            default=default_output,
            help=f"{output_help}; {default_output} by default" if default_output else output_help,
        )
        parser.add_argument("--overwrite", action="store_true", default=False, help="replace files")
        return parser

    fit = add_command(
        "fit", "fit a model to data files, and report it", "results", "directory", _PARAMETER_EPILOG
    )
    _add_trial_options(fit)
    _add_sampling_options(fit).add_argument("--target-accept", type=float, metavar="RATE")
    fit.add_argument(
        "--save-columns",
        action="extend",
        nargs="+",
        metavar="COLUMN",
        help="to keep in fit.nc, besides those that the model uses",
    )
    fit_map = add_command(
        "fit-map", "print each subject's point estimates", None, "CSV file", _PARAMETER_EPILOG
    )
    _add_trial_options(fit_map)
    model = _add_model_options(fit_map, has_seed=False)
    _add_prior_option(model)
    model.add_argument("--likelihood", help="exact or emulator")
    report = add_command("report", "write the report of a saved fit", "report.html", "HTML file")
    report.add_argument("fits", nargs="+", metavar="FIT", help="the fit, then any to compare")
    report.add_argument("--title")
    compare = add_command("compare", "rank saved fits of the same trials", None, "CSV file")
    compare.add_argument(
        "fits", nargs="+", metavar="FIT", help="fit.nc files, or their directories"
    )
    simulate = add_command(
        "simulate", "simulate a study", "simulated.csv", "CSV file", _VALUE_EPILOG
    )
    _add_design_options(simulate)
    _add_model_options(simulate)
    recover = add_command(
        "recover", "fit many simulated studies", "recovery", "directory", _PARAMETER_EPILOG
    )
    _add_design_options(recover)
    _add_sampling_options(recover).add_argument(
        "--studies", type=int, metavar="N", help="20 by default"
    )
    _add_pair_option(
        recover, "--truth", "PARAMETER=VALUE", "as in simulate; by default, from the priors"
    )
    add_command("demo", "simulate a study, fit it and report it", "demo", "directory")
    return main_parser, dict(subparsers.choices)
