"""Replicate Kvam (2019): a cue races the stimulus in orientation judgments.

Run: ./run python examples/kvam2019.py [trials.csv]

The data file is at osf.io/q3ytj. Without one, this analyses a simulated study of the same design,
whose subjects have the parameters of the paper's Table 3. Figures go to results/. The two-stage
account takes several minutes to sample, so it is fitted only if --rivals names it.
"""

import argparse
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import pymc_cdm as cdm

RIVALS = ["no_attention", "cue_start", "cue_drift", "cue_mixture", "cue_two_stage"]
parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?", help="the paper's trials, as a CSV file")
parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS[:-1])
arguments = parser.parse_args()
output_prefix = "kvam2019" if arguments.file else "kvam2019_simulated"
Path("results").mkdir(exist_ok=True)
SAMPLING = {
    "draws": 2500,
    "chains": 4,
    "target_accept": 0.95,
    "random_seed": 1,
    "progressbar": False,
}

# What the paper reports: Tables 1 and 2, then Table 3.
PAPER_EFFECTS = pd.DataFrame(
    {
        "difficulty": (0.06, 0.79),
        "speed": (-0.13, 0.16),
        "cue": (-0.09, -0.31),
        "cue × orientation": (0.04, 0.52),
        "difficulty × speed": (-0.02, -0.09),
        "difficulty × cue": (-0.02, -0.24),
        "difficulty × speed × cue": (0.00, 0.03),
        "difficulty × cue × orientation": (0.00, -0.09),
        "speed × cue": (-0.02, -0.05),
        "speed × cue × orientation": (-0.01, 0.06),
        "difficulty × speed × cue × orientation": (0.01, -0.05),
    },
    index=["log RT", "log variance"],
).T
TABLE_3 = pd.DataFrame(
    {
        "cue_drift": [1.20, 1.51, 1.30, 1.29, 2.91, 1.64, 2.57, 2.47, 0.89, 1.54, 1.31, 1.19],
        "cue_sigma": [1.06, 0.15, 0.67, 0.36, 0.28, 0.35, 1.06, 0.36, 0.23, 0.59, 0.97, 1.13],
        "attention": [1.31, 1.32, 0.81, 0.61, 0.00, 0.74, 0.15, 0.35, 0.62, 0.73, 0.78, 0.84],
    }
)


def simulate_study() -> pd.DataFrame:
    """Return simulated trials, not real data, with the columns of the paper's file."""
    rng, size = np.random.default_rng(2019), 12 * 960
    subject = np.repeat(np.arange(12), 960)
    level, is_speed, cued = (rng.integers(count, size=size) for count in (3, 2, 2))
    offset = np.radians(rng.choice([0, 0, 0, 20, 50, 70], size))
    subject_factors = rng.lognormal(0, 0.15, (3, 12))[:, subject]
    race = cdm.CueRace.dist(
        drift=np.array([3.2, 2.3, 1.5])[level] * subject_factors[0],
        threshold=np.array([1.45, 1.0])[is_speed] * subject_factors[1],
        ndt=0.3 * subject_factors[2],
        cue_direction=2 * offset,
        cued=cued,
        lapse=0.02,
        lapse_rt=0.6,
        **TABLE_3.iloc[subject],
    )
    rt, error = pm.draw(race, random_seed=rng).T
    target = rng.uniform(0, np.pi, size)
    columns = {"Participant": subject + 1, "jitter": 15 * (level + 1), "isSpeed": is_speed}
    return pd.DataFrame(columns).assign(
        targetOrientation=target,
        cueOrientation=np.where(cued, (target + offset) % np.pi, -999),
        response=(target + error / 2) % np.pi,
        RT=rt,
    )


def report_convergence(idata: xr.DataTree) -> None:
    """Print the maximum R-hat, the minimum bulk ESS and the number of divergences."""
    diagnostics = az.summary(idata, kind="diagnostics", round_to="none")
    print(
        f"R-hat ≤ {diagnostics['r_hat'].max():.3f}, "
        f"bulk ESS ≥ {diagnostics['ess_bulk'].min():.0f}, "
        f"{int(idata.sample_stats['diverging'].sum())} divergences"
    )


# ---- The data. Orientations repeat after 180°, so the model's circle doubles them.
trials = cdm.read_trials(
    arguments.file or simulate_study(),
    rt="RT",
    response="response",
    target="targetOrientation",
    cue="cueOrientation",
    subject="Participant",
    period="pi",
    missing={"cueOrientation": -999},
)
table = trials.table
table["s"] = trials.subject
table["error"] = np.degrees(trials.from_circle(trials.observed[:, 1]))
table["offset"] = np.abs(np.degrees(trials.from_circle(trials.cue))).round()
table["cued"] = trials.cued
table["cell"] = 2 * (table["jitter"] // 15 - 1) + table["isSpeed"]
subjects = {"subject": trials.subjects}
print("Real data:" if arguments.file else "Simulated data:", trials)

# ---- Tables 1 and 2: regressions of log RT and of the log variance of errors, with every effect
# varying by subject. Both are normal models, so sums over each design cell carry all the data.
cells = (
    table.assign(log_rt=np.log(table["RT"]), square=table["error"] ** 2)
    .groupby(["s", "jitter", "isSpeed", "cued", "offset"], as_index=False)
    .agg(
        n=("RT", "size"), mean=("log_rt", "mean"), var=("log_rt", "var"), square=("square", "mean")
    )
    .query("n > 1")
)
offsets = table.loc[table["cued"], "offset"]
factors = {
    "difficulty": (cells["jitter"] - table["jitter"].mean()) / table["jitter"].std(),
    "speed": cells["isSpeed"],
    "cue": cells["cued"],
    "orientation": (cells["offset"] - offsets.mean()) / offsets.std(),
}
products = [np.prod([factors[f] for f in t.split(" × ")], axis=0) for t in PAPER_EFFECTS.index]
design = np.column_stack([np.ones(len(cells)), *products])
subject_index, trial_counts = cells["s"].to_numpy(), cells["n"].to_numpy()

for outcome, intercept in {"log RT": 0, "log variance": 6}.items():
    with pm.Model(coords=subjects | {"term": ["intercept", *PAPER_EFFECTS.index]}):
        effect = pm.Normal("effect", [intercept] + [0] * 11, 3, dims="term")
        subject_sd = pm.HalfNormal("spread", 0.5, dims="term")
        subject_effects = effect + subject_sd * pm.Normal("z", dims=("subject", "term"))
        linear_predictor = (design * subject_effects[subject_index]).sum(axis=1)
        if outcome == "log RT":
            sd = pm.HalfNormal("sd", 1, dims="subject")[subject_index]
            pm.Normal("mean", linear_predictor, sd / np.sqrt(trial_counts), observed=cells["mean"])
            pm.Gamma(
                "var",
                (trial_counts - 1) / 2,
                (trial_counts - 1) / (2 * sd**2),
                observed=cells["var"],
            )
        else:
            pm.Gamma(
                "square",
                trial_counts / 2,
                trial_counts / (2 * np.exp(linear_predictor)),
                observed=cells["square"],
            )
        regression = pm.sample(**SAMPLING)
    print(f"\nEffects on {outcome}")
    report_convergence(regression)
    effect_table = az.summary(
        regression, "effect", kind="stats", ci_prob=0.95, ci_kind="hdi", round_to=2
    )
    effect_table = effect_table[1:].set_axis(PAPER_EFFECTS.index).drop(columns="sd")
    print(effect_table.assign(paper=PAPER_EFFECTS[outcome]).to_string())

# ---- Without a cue, the model says that RT and error are unrelated within a condition.
uncued = trials.query("not cued")
cell_correlations = uncued.table.groupby(["s", "cell"]).apply(
    lambda t: t["RT"].corr(t["error"].abs())
)
by_subject = np.arctanh(cell_correlations).groupby("s").mean()
low, high = np.tanh(stats.ttest_1samp(by_subject, 0).confidence_interval())
print(
    f"\nCorrelation of RT and absolute error: {np.tanh(by_subject.mean()):.2f} "
    f"[{low:.2f}, {high:.2f}]; the paper has 0.01 [-0.03, 0.06]"
)

# ---- Figure 6: each subject and uncued condition separately, with the paper's priors.
CELLS = [f"{jitter}° {stress}" for jitter in (15, 30, 45) for stress in ("accuracy", "speed")]
cell_indices = uncued.table["s"].to_numpy(), uncued.table["cell"].to_numpy()
min_rt = uncued.table.groupby(["s", "cell"])["RT"].min().unstack().to_numpy()
with pm.Model(coords=subjects | {"cell": CELLS}):
    dims = ("subject", "cell")
    stimulus = {
        "direction": pm.Uniform("direction", -np.pi, np.pi, dims=dims),
        "drift": pm.Gamma("drift", 2, 1 / 1.5, dims=dims),
        "threshold": pm.Gamma("threshold", 2, 1 / 1.5, dims=dims),
        "ndt": pm.Truncated("ndt", pm.Gamma.dist(2, 1 / 0.2), 0, min_rt, dims=dims),
    }
    per_trial = {name: values[cell_indices] for name, values in stimulus.items()}
    cdm.CircularDiffusion("y", **per_trial, observed=uncued.observed)
    first_stage = pm.sample(**SAMPLING)
means = first_stage.posterior.to_dataset().mean(("chain", "draw"))
print("\nUncued trials: means over subjects")
report_convergence(first_stage)
print(means.mean("subject").to_dataframe().round(2))

figure = Figure(figsize=(11, 3.4), layout="constrained")
intervals = az.hdi(first_stage, prob=0.95)
for axes, name in zip(figure.subplots(1, 4), stimulus, strict=True):
    for index in range(len(trials.subjects)):
        x, color = np.arange(6) + (index - 5.5) / 22, f"C{index % 10}"
        axes.vlines(x, *intervals[name][index].T, color=color, linewidth=0.6, alpha=0.6)
        axes.plot(x, means[name][index], ".", color=color, markersize=4)
    axes.plot(means[name].mean("subject"), "k_", markersize=22, markeredgewidth=2)
    axes.set_title({"direction": "direction (rad)", "ndt": "ndt (s)"}.get(name, name))
    axes.set_xticks(range(6), CELLS, rotation=45, ha="right")
figure.savefig(f"results/{output_prefix}_figure_6.png", dpi=90)

# ---- Table 3 in the paper's two stages: the cue's parameters, with the stimulus's fixed as above.
# Some cued RTs are faster than the first stage's ndt, and only lapses make those possible.
cued = trials.query("cued")
cell_indices = cued.table["s"].to_numpy(), cued.table["cell"].to_numpy()
with pm.Model(coords=subjects):
    cue = {name: pm.Gamma(name, 2, 1 / 1.5, dims="subject")[cell_indices[0]] for name in TABLE_3}
    fixed = {name: means[name].to_numpy()[cell_indices] for name in ("drift", "threshold", "ndt")}
    cdm.CueRace("y", **fixed, **cue, cue_direction=cued.cue, lapse=0.01, observed=cued.observed)
    second_stage = pm.sample(**SAMPLING)
print("\nThe second stage")
report_convergence(second_stage)

# ---- Table 3 in one fit of all trials and subjects.
FORMULAS = {"drift": "C(jitter)", "threshold": "C(isSpeed)"}
joint = cdm.fit(trials, "cue_race", **FORMULAS, random_seed=1)
print(f"\n{joint}")
estimates = {
    "paper": TABLE_3,
    "two stages": second_stage.posterior.to_dataset().mean(("chain", "draw")).to_dataframe(),
    "joint": joint.summary("subject")["mean"].droplevel("condition")[list(TABLE_3)].unstack(0),
}
estimates["joint"] = estimates["joint"].loc[trials.subjects]
estimates = {
    name: estimate[list(TABLE_3)].set_axis(trials.subjects) for name, estimate in estimates.items()
}
print(pd.concat(estimates, axis=1).round(2).to_string())
correlations = {name: estimate.corrwith(estimates["paper"]) for name, estimate in estimates.items()}
print("\nCorrelation with the paper's\n", pd.DataFrame(correlations).drop(columns="paper").round(2))
print("\nShare of cued trials won\n", joint.win_probability()[trials.cued].mean().round(2))

# ---- The accounts that the paper argues against, on the same trials.
fits = {"cue_race": joint}
for rival in arguments.rivals:
    model = {"model": "cue_race", "attention": 0} if rival == "no_attention" else {"model": rival}
    fits[rival] = cdm.fit(trials, **model, **FORMULAS, target_ess=400, random_seed=1)
    print(f"\n{rival}: {fits[rival]}\nelpd {fits[rival].loo().elpd:.0f}")
if arguments.rivals:
    print(cdm.compare(fits)[["elpd", "p", "elpd_diff", "dse"]].round(0).to_string())

# ---- Figure 9: two modes of responses, and RTs that slow as the cue moves off the stimulus.
published = cdm.CueRace.dist(**fixed, **TABLE_3.iloc[cell_indices[0]], cue_direction=cued.cue)
predictions = {"Race, the paper's Table 3": pm.draw(published, 200, random_seed=1)}
for name, title in {"cue_race": "Race, joint fit", "cue_mixture": "Mixture, joint fit"}.items():
    if name in fits:
        predictions[title] = fits[name].predict(cued, random_seed=1).to_numpy()
sources = {"Data": cued.observed[None]} | predictions

figure, cue_statistics = Figure(figsize=(11, 5), layout="constrained"), {}
grid = figure.subplots(2, 4, sharey="row")
for (error_axes, rt_axes), offset in zip(grid.T, np.unique(cued.table["offset"]), strict=True):
    is_selected = cued.table["offset"].to_numpy() == offset
    cue_sign = np.where(cued.cue[is_selected] < 0, -1, 1)
    for name, values in sources.items():
        rt, error = (
            values[:, is_selected, 0],
            cue_sign * np.degrees(cued.from_circle(values[:, is_selected, 1])),
        )
        for axes, x, limits in [(error_axes, error, (-90, 90)), (rt_axes, rt, (0, 1.8))]:
            counts, edges = np.histogram(x, 36, limits)
            if name == "Data":
                axes.stairs(counts / x.size, edges, fill=True, color="#c4c9d0")
            else:
                axes.plot(edges[1:] - np.diff(edges) / 2, counts / x.size)
        at_cue = np.abs(error - offset) < 10
        cue_statistics[offset, name] = rt.mean(), at_cue.mean(), rt[at_cue].mean()
    error_axes.axvline(offset, color="k", linestyle=":")
    error_axes.set(title=f"Cue at {offset:.0f}°", xlabel="Error (°)")
    rt_axes.set_xlabel("RT (s)")
for axes in grid[:, 0]:
    axes.set_ylabel("Share of trials")
figure.legend(list(sources), loc="outside upper center", ncols=4, frameon=False)
figure.savefig(f"results/{output_prefix}_figure_9.png", dpi=90)
print(
    pd.DataFrame(
        cue_statistics, index=["mean RT", "share within 10° of the cue", "their RT"]
    ).T.round(2)
)
