"""Absurd counts, a container's quota of cores, and saves that are killed."""

import os
import signal
import subprocess
import sys

import pytest
from scipy import stats
from studies import EXAMPLES, model, table

import csaem
from csaem import samplers
from csaem.cli import main
from csaem.runtime import cores
from csaem.runtime.options import thread_count
from csaem.storage import atomic

OU, DATA = model("ou_priors"), table("ou")


@pytest.fixture(scope="module")
def fit():
    return csaem.fit(OU, DATA, seed=1)


def chains(**options):
    bound = csaem.ParticleFilter(OU, DATA, particles=4)
    yield lambda: samplers.pimh(bound, **options)
    yield lambda: samplers.pmmh(bound, {"k": 0.1}, **options)
    yield lambda: samplers.metropolis(lambda x: -x @ x, [0.0], step=1, **options)


@pytest.mark.parametrize("n", [10**9, 10**30])
def test_an_absurd_count_is_refused_with_its_limit(fit, n):
    calls = [
        *(
            lambda k=k: csaem.fit(OU, DATA, **{k: n})
            for k in ("starts", "precision", "max_iterations")
        ),
        *(lambda k=k: csaem.sample(OU, DATA, **{k: n}) for k in ("draws", "chains", "shards")),
        *(lambda f=f: f(replicates=n) for f in (fit.simulate, fit.npde, fit.vpc, fit.bootstrap)),
        *(lambda f=f: f(draws=n) for f in (fit.predict, fit.states)),
        *(call for k in ("draws", "burn_in", "thin") for call in chains(**{"draws": 9, k: n})),
        *(lambda k=k: csaem.SaemMcmc(recipe=csaem.Recipe(**{k: n})) for k in csaem.Recipe._fields),
        *(lambda k=k: csaem.particle_filter(OU, DATA, **{k: n}) for k in ("particles", "substeps")),
        *(lambda k=k: csaem.ou.simulate([1], 1, 1, 1, **{k: n}) for k in ("paths", "euler_steps")),
        lambda: csaem.loglik(OU, DATA, precision=n),
        lambda: csaem.SaemMcmc(chains=n),
        lambda: csaem.SaemPmcmc(particles=n),
        lambda: csaem.SaemDa(substeps=n),
        lambda: csaem.study(OU, DATA, replicates=n),
        lambda: csaem.study(OU, DATA, seed=range(n)),
        lambda: fit.vpc(bins=n),
        lambda: fit.likelihood_grid("k", "gamma", points=n),
        lambda: samplers.ffbs(OU, DATA, draws=n),
        lambda: samplers.resample([1, 2], n),
        lambda: samplers.importance_sampling(abs, stats.norm(), draws=n),
        lambda: csaem.circular.projected_normal([1, 0]).rvs(n),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"at most \d"):
            call()


def test_so_are_counts_whose_product_is_absurd(fit):
    for call in (
        lambda: csaem.sample(OU, DATA, draws=10**6, chains=1000),
        lambda: fit.simulate(replicates=10**6),
        lambda: samplers.ffbs(OU, DATA, draws=10**7),
        lambda: csaem.ou.simulate(range(1000), 1, 1, 1, paths=10**7),
        *chains(draws=10**5, thin=10**5),
    ):
        with pytest.raises(ValueError, match=r"at most \d"):
            call()


@pytest.mark.parametrize("option", ["fit --starts", "fit --precision", "sample --draws"])
def test_the_shell_names_the_limit(option, capsys):
    command, flag = option.split()
    inputs = [str(EXAMPLES / "ou_priors.sde"), str(EXAMPLES / "ou.csv")]
    assert main([command, *inputs, flag, str(10**9)]) == 2
    assert "at most" in capsys.readouterr().err


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    "groups, files, wanted",
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("2:cpu,cpuacct:/docker/abc\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "20000\n"}, 1),
        ("2:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        ("", {}, 64),
    ],
)
def test_threads_keep_within_a_quota(groups, files, wanted, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quota = cores.cpu_quota(tmp_path)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert thread_count(None) == wanted and thread_count(100) == 100


KILLED = """
import os, sys
from csaem.storage import atomic
if sys.argv[2] == "named":
    atomic._nameless = lambda folder: None
with atomic.replacing(sys.argv[1]) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("draft", ["nameless", "named"])
def test_a_killed_save_leaves_nothing_for_long(draft, tmp_path):
    (path := tmp_path / "a").write_text("old")
    if draft == "nameless":
        (atomic._nameless(tmp_path) or pytest.skip("this system has no O_TMPFILE")).close()
    killed = subprocess.run([sys.executable, "-c", KILLED, path, draft])
    assert killed.returncode == -signal.SIGKILL and path.read_text() == "old"
    assert len(os.listdir(tmp_path)) == 1 + (draft == "named")
    with atomic.replacing(path) as file:
        file.write(b"new")
    assert os.listdir(tmp_path) == ["a"] and path.read_text() == "new"


def test_a_save_clears_neither_a_live_draft_nor_a_users_file(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_nameless", lambda folder: None)
    (tmp_path / ".csaem-mine.part").write_text("mine")
    with atomic.replacing(tmp_path / "a") as first:
        first.write(bytes(100_000))
        with atomic.replacing(tmp_path / "b") as second:
            second.write(b"b")
    assert sorted(os.listdir(tmp_path)) == [".csaem-mine.part", "a", "b"]
