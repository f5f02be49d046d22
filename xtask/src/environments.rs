//! Python and conda environments, made in the cache when they are first needed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{self, say};
use crate::tools;

enum Packages {
    Conda(&'static [&'static str]),
    Pip(&'static [&'static str]),
}

struct Environment {
    name: &'static str,
    packages: Packages,
    /// A module that is there once it has been made to the end.
    proof: &'static str,
}

const fn interpreter(name: &'static str, package: &'static [&'static str]) -> Environment {
    Environment { name, packages: Packages::Conda(package), proof: "ctypes" }
}

const FOR_ML: [Environment; 12] = [
    Environment {
        name: "torch",
        packages: Packages::Conda(&[
            "python=3.12",
            "pytorch-cpu",
            "numpy",
            "psutil",
            "pandas",
            "pyarrow",
            "torchmetrics",
        ]),
        proof: "torch, psutil, pandas, pyarrow, torchmetrics",
    },
    Environment { name: "jit", packages: Packages::Pip(&["numpy", "numba", "jax", "psutil"]), proof: "numba, jax" },
    interpreter("py3.9", &["python=3.9"]),
    interpreter("py3.10", &["python=3.10"]),
    interpreter("py3.11", &["python=3.11"]),
    interpreter("py3.12", &["python=3.12"]),
    interpreter("py3.13", &["python=3.13"]),
    interpreter("py3.14", &["python=3.14"]),
    interpreter("py3.13t", &["python-freethreading=3.13"]),
    interpreter("py3.14t", &["python-freethreading=3.14"]),
    interpreter("allocators", &["python", "jemalloc=5.2", "gperftools"]),
    interpreter("jemalloc4", &["python", "jemalloc=4"]),
];

const OPENCL: Environment = Environment {
    name: "opencl",
    packages: Packages::Conda(&["python=3.12", "numpy", "pyopencl", "pocl-cpu"]),
    proof: "pyopencl",
};

const CUDA: Environment = Environment { name: "cuda", packages: Packages::Pip(&["torch", "numpy"]), proof: "torch" };

/// Wheels, since each has its own copies of allocators. Arrow 21 has mimalloc 2, and later ones have mimalloc 3.
const WITH_ALLOCATORS: [Environment; 2] = [
    Environment {
        name: "columns",
        packages: Packages::Pip(&["numpy", "pyarrow==27.*", "polars==2.2.*"]),
        proof: "pyarrow, polars",
    },
    Environment { name: "arrow21", packages: Packages::Pip(&["numpy", "pyarrow==21.*"]), proof: "pyarrow" },
];

/// Ten times the download, since the wheel brings its CUDA libraries.
const TORCH_WITHOUT_CONDA: Environment = Environment {
    name: "torch",
    packages: Packages::Pip(&["torch", "numpy", "psutil", "pandas"]),
    proof: "torch, psutil, pandas",
};

const LIBRARIES: Environment = Environment {
    name: "libraries",
    packages: Packages::Conda(&[
        "python=3.12",
        "aiohttp",
        "cachetools",
        "fastapi",
        "gunicorn",
        "httpx",
        "lightning",
        "loguru",
        "matplotlib-base",
        "pandas",
        "prometheus_client",
        "pytorch-cpu",
        "transformers",
    ]),
    proof: "aiohttp, gunicorn, lightning, transformers",
};

const GLIBC_VERSIONS: [&str; 5] = ["2.12", "2.17", "2.28", "2.34", "2.39"];

/// ruff is pinned, since its default rules grow with each release.
const FOR_LINT: Environment = Environment {
    name: "lint",
    packages: Packages::Pip(&["ruff==0.17.8", "mypy", "kubernetes-validate"]),
    proof: "ruff, mypy, kubernetes_validate",
};

const MATURIN: Environment =
    Environment { name: "maturin", packages: Packages::Pip(&["maturin>=1.9,<2"]), proof: "maturin" };

/// The directory that holds them all.
pub fn for_ml() -> Result<PathBuf> {
    FOR_ML.iter().try_for_each(|environment| environment.ensure().map(drop))?;
    for_jobs()
}

/// Like [`for_ml`], with only the environments for the ML jobs.
pub fn for_jobs() -> Result<PathBuf> {
    let [torch, jit, ..] = &FOR_ML;
    if conda().is_some() { torch } else { &TORCH_WITHOUT_CONDA }.ensure()?;
    conda().map(|_| OPENCL.ensure()).transpose()?;
    [jit].into_iter().chain(&WITH_ALLOCATORS).try_for_each(|environment| environment.ensure().map(drop))?;
    Ok(shell::cache()?.join("envs"))
}

/// Like [`for_ml`], with only PyTorch's build for CUDA.
pub fn for_gpu() -> Result<PathBuf> {
    CUDA.ensure()?;
    Ok(shell::cache()?.join("envs"))
}

/// Like [`for_jobs`], with memray beside PyTorch.
pub fn for_bench() -> Result<PathBuf> {
    let environments = for_jobs()?;
    let python = environments.join("torch/bin/python");
    if !shell::succeeds(shell::command(&python).args(["-c", "import memray"])) {
        say("installing memray with pip");
        shell::run(shell::command(&python).args(["-m", "pip", "install", "--quiet", "memray"]))?;
    }
    Ok(environments)
}

/// For the jobs in `tests/cases/libraries`.
pub fn for_libraries() -> Result<PathBuf> {
    LIBRARIES.ensure()
}

/// A directory with an unpacked glibc under each version's name. Any others that are put there get tested too.
pub fn glibcs() -> Result<PathBuf> {
    let (glibcs, scratch) = (shell::cache()?.join("glibcs"), shell::cache()?.join("sysroot"));
    fs::create_dir_all(&glibcs)?;
    for version in GLIBC_VERSIONS.iter().filter(|version| !glibcs.join(version).exists()) {
        from_conda_forge(&scratch, &[&format!("sysroot_linux-64={version}")])?;
        fs::rename(scratch.join("x86_64-conda-linux-gnu/sysroot"), glibcs.join(version))?;
        fs::remove_dir_all(&scratch)?;
    }
    Ok(glibcs)
}

/// The directory that holds `ruff`, `mypy` and `kubernetes-validate`.
pub fn for_lint() -> Result<PathBuf> {
    Ok(FOR_LINT.ensure()?.join("bin"))
}

pub fn maturin() -> Result<PathBuf> {
    Ok(MATURIN.ensure()?.join("bin/maturin"))
}

impl Environment {
    fn ensure(&self) -> Result<PathBuf> {
        let prefix = shell::cache()?.join("envs").join(self.name);
        let python = || shell::command(prefix.join("bin/python"));
        if shell::succeeds(python().arg("-c").arg(format!("import {}", self.proof))) {
            return Ok(prefix);
        }
        match self.packages {
            Packages::Conda(packages) => from_conda_forge(&prefix, packages)?,
            Packages::Pip(packages) => {
                tools::ensure(&[tools::VENV])?;
                say(format!("installing {} with pip, into {}", packages.join(", "), prefix.display()));
                shell::run(shell::command("python3").args(["-m", "venv", "--clear"]).arg(&prefix))?;
                let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
                shell::run(python().args(install).args(packages))?;
            }
        }
        Ok(prefix)
    }
}

/// The first of conda's installers that is on the PATH.
pub fn conda() -> Option<&'static str> {
    ["micromamba", "mamba", "conda"].into_iter().find(|program| shell::is_installed(program))
}

/// Makes `prefix` anew.
pub fn from_conda_forge(prefix: &Path, packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    let conda =
        conda().with_context(|| format!("{names} come from conda-forge: install micromamba, mamba or conda"))?;
    say(format!("installing {names} with {conda}, into {}", prefix.display()));
    if prefix.exists() {
        fs::remove_dir_all(prefix).with_context(|| format!("cannot clear {}", prefix.display()))?;
    }
    let options = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    shell::run(shell::command(conda).args(options).arg(prefix).args(packages))
}
