"""A fit in a forked worker, where polars has lost its threads, answers or refuses."""

import subprocess
import sys

SCRIPT = """
import multiprocessing, pickle, sys, warnings
import numpy as np, polars as pl
import betahat as bh
from betahat.sources import forks

forks._PATIENCE = 0.2
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
data = pl.DataFrame({"y": rng.normal(size=60), "x": rng.normal(size=60), "g": list("abc") * 20, "k": [1, 2] * 30})
data.lazy().sort("g").collect()
FITS = [bh.ols("y ~ x", data), bh.ols("y ~ x + g", data), bh.ols("y ~ x | g", data, cluster="k")]
for k, fit in enumerate(FITS):
    fit.save(f"{sys.argv[1]}/{k}.json")
FITS.append(bh.ols_by("y ~ x", data, by="g"))
USES = [
    repr,
    lambda fit: fit.coef["x"],
    lambda fit: fit.tidy().shape,
    lambda fit: repr(fit.tidy()),
    lambda fit: fit.glance().shape,
    lambda fit: fit.predict({"x": np.ones(2), "g": ["a", "b"]}),
    lambda fit: fit.residuals,
    lambda fit: len(pickle.dumps(fit)) > 0,
    lambda fit: str(bh.table(fit)),
]

def used(use, k, way, fit=None):
    try:
        if way != "handed":
            fit = bh.load(f"{sys.argv[1]}/{k}.json") if way == "loaded" else FITS[k]
        return str(USES[use](fit))
    except bh.BetahatError as error:
        return str(error)

jobs = [(use, k, "inherited") for use in range(len(USES)) for k in range(4)]
jobs += [(use, k, "handed", FITS[k]) for use, k, _ in jobs] + [(use, k, "loaded") for use, k, _ in jobs if k < 3]
with multiprocessing.get_context("fork").Pool(1) as pool:
    for job in jobs:
        print(job[:3], flush=True)
        answer = pool.apply_async(used, job).get(60)
        wanted = used(*pickle.loads(pickle.dumps(job)))
        assert answer == wanted or ("spawn" in answer and job[:2] != (1, 0)), answer
"""


def test_a_fit_that_is_handed_loaded_or_inherited_never_hangs(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout.splitlines()[-1:], done.stderr)
