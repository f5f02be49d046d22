//! Runs the benchmarks in `tests/benches` against a release build.

use anyhow::{Context, Result};

use crate::cargo::{self, cargo};
use crate::shell::{self, say};
use crate::test::assignment;
use crate::{environments, tools};

const ON_ML_JOBS: [&str; 7] = ["train", "train-alone", "light", "exact", "left-on", "peers", "verdicts"];

pub fn run(sections: &[String]) -> Result<()> {
    tools::ensure(&tools::FOR_TESTS)?;
    tools::ensure(&tools::FOR_BENCH)?;
    let needs_python = sections.is_empty() || sections.iter().any(|section| ON_ML_JOBS.contains(&section.as_str()));
    let environments = if needs_python { environments::for_bench()? } else { shell::cache()?.join("envs") };
    if sections.is_empty() || sections.iter().any(|section| section == "libraries") {
        environments::for_libraries()?;
    }
    say("building");
    let packages = ["--package=alloctop", "--package=alloctop-trace"];
    let release = cargo::build(cargo().args(["build", "--release", "--bins", "--examples"]).args(packages))?;
    let driver = cargo::build(cargo().args(["build", "--package", "alloctop-tests", "--bench", "overhead"]))?;
    let mut bench = shell::env_as_root();
    bench.arg(assignment("ALLOCTOP", cargo::binary(&release, "alloctop")?));
    bench.arg(assignment("ALLOCTOP_ENVS", environments));
    for name in
        ["ALLOCTOP_ROUNDS", "ALLOCTOP_JOBS", "ALLOCTOP_CASES", "ALLOCTOP_KEEP", "ALLOCTOP_HEAPS", "ALLOCTOP_SEEDS"]
    {
        bench.args(std::env::var_os(name).map(|value| assignment(name, value)));
    }
    shell::run(bench.arg(&driver.last().context("cargo built no benchmark")?.path).args(sections))
}
