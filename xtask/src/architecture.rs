//! The processors that alloctop is built for, and building for the one that this machine does not have.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::tools::{self, Tool};
use crate::{ebpf, shell};

#[derive(Clone, Copy)]
pub struct Architecture {
    /// As Rust and the kernel call it.
    pub name: &'static str,
    pub debian: &'static str,
    cross_compiler: &'static [Tool],
}

impl Architecture {
    pub const X86_64: Self = Self {
        name: "x86_64",
        debian: "amd64",
        cross_compiler: &[
            Tool("gcc-x86-64-linux-gnu", "command -v x86_64-linux-gnu-gcc"),
            Tool("libc6-dev-amd64-cross", r#"test -f "$(x86_64-linux-gnu-gcc -print-file-name=libc.a)""#),
        ],
    };
    pub const AARCH64: Self = Self {
        name: "aarch64",
        debian: "arm64",
        cross_compiler: &[
            Tool("gcc-aarch64-linux-gnu", "command -v aarch64-linux-gnu-gcc"),
            Tool("libc6-dev-arm64-cross", r#"test -f "$(aarch64-linux-gnu-gcc -print-file-name=libc.a)""#),
        ],
    };
    pub const ALL: [Self; 2] = [Self::X86_64, Self::AARCH64];
    pub const OWN: Self = if cfg!(target_arch = "aarch64") { Self::AARCH64 } else { Self::X86_64 };

    pub fn parse(name: &str) -> Result<Self, &'static str> {
        Self::ALL.into_iter().find(|it| it.name == name).ok_or("it must be x86_64 or aarch64")
    }

    pub fn is_own(self) -> bool {
        self.name == Self::OWN.name
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name)
    }

    /// One of binutils or GCC that makes or reads its files.
    pub fn tool(self, name: &str) -> String {
        if self.is_own() { name.into() } else { format!("{}-linux-gnu-{name}", self.name) }
    }

    /// Has cargo or maturin build for it. Rust's standard library is built too, unless the toolchain has it.
    pub fn target(self, build: &mut Command) -> Result<&mut Command> {
        let triple = self.triple();
        if !self.is_own() {
            tools::ensure(self.cross_compiler)?;
            build.env(format!("CARGO_TARGET_{}_LINKER", triple.to_uppercase().replace('-', "_")), self.tool("gcc"));
        }
        let libraries = shell::read(shell::command("rustc").args(["--print=target-libdir", "--target", &triple]))?;
        if !Path::new(&libraries).exists() {
            build.env("RUSTC_BOOTSTRAP", "1").env("CARGO_UNSTABLE_BUILD_STD", "std");
            build.env("__CARGO_TESTS_ONLY_SRC_ROOT", ebpf::standard_library()?);
        }
        Ok(build.args(["--target", &triple]))
    }
}
