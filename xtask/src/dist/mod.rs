//! Packs one static binary as a tarball, a .deb and a wheel. It publishes nothing.

mod licences;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::architecture::Architecture;
use crate::cargo::{self, cargo};
use crate::shell::{self, say};
use crate::{environments, tools};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each shell, and where under `share` it looks.
pub const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/alloctop"),
    ("zsh", "zsh/site-functions/_alloctop"),
    ("fish", "fish/vendor_completions.d/alloctop.fish"),
];

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
    pub wheel: PathBuf,
}

pub fn run(architecture: Architecture) -> Result<Packages> {
    tools::ensure(&tools::FOR_DIST)?;
    let maturin = environments::maturin()?;
    say("building a static binary");
    let build = ["rustc", "--package=alloctop", "--bin=alloctop"];
    let binary = cargo::binary(&cargo::build(statically(cargo().args(build), architecture)?)?, "alloctop")?;
    // It writes the man pages and the completions, so it has to run here.
    let runnable = match architecture.is_own() {
        true => binary.clone(),
        false => cargo::binary(&cargo::build(cargo().args(["build", "--workspace", "--bins"]))?, "alloctop")?,
    };

    let target = cargo::target_directory()?;
    let (out, work) = (shell::emptied(target.join("dist"))?, shell::emptied(target.join("dist-work"))?);
    let prefix = work.join(format!("alloctop-{VERSION}-{}-linux", architecture.name));
    lay_out([&binary, &runnable], architecture, &prefix)?;
    let packages = Packages {
        tarball: tarball(&prefix, &out)?,
        deb: deb(architecture, &prefix, &work.join("deb"), &out)?,
        wheel: wheel(&maturin, architecture, &prefix, &work.join("wheel"), &out)?,
    };
    shell::script("sha256sum -- * >SHA256SUMS", &out, [""; 0])?;
    [&packages.tarball, &packages.deb, &packages.wheel]
        .iter()
        .for_each(|path| say(format!("wrote {}", path.display())));
    Ok(packages)
}

/// cargo and maturin get the same flags, so the second finds the binary built.
fn statically(command: &mut Command, architecture: Architecture) -> Result<&mut Command> {
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    // Panic messages name source files, and should not tell where it was built.
    flags.extend(cargo::registries().map(|registry| format!("--remap-path-prefix={}=/crates", registry.display())));
    flags.push(format!("--remap-path-prefix={}=/cache", shell::cache()?.display()));
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    architecture.target(command.args(["--release", "--locked"]))
}

/// Makes `bin` and `share`, as they would be under /usr/local.
fn lay_out([binary, runnable]: [&Path; 2], architecture: Architecture, prefix: &Path) -> Result<()> {
    let share = prefix.join("share");
    shell::run(shell::command(runnable).arg("manpages").arg(share.join("man/man1")))?;
    for (shell, path) in COMPLETIONS {
        write(&share.join(path), shell::read(shell::command(runnable).args(["completions", shell]))? + "\n")?;
    }
    write(&share.join("doc/alloctop/LICENSE-THIRD-PARTY"), licences::of_what_is_linked(&architecture.triple())?)?;
    let script = r#"install -D "$1" "$2/bin/alloctop"
        cp -R --parents README.md LICENSE-* docs packaging/kubernetes packaging/prometheus packaging/systemd "$2/share/doc/alloctop"
        chmod -R u=rwX,go=rX "$2""#;
    shell::script(script, shell::workspace(), [binary, prefix])
}

fn write(path: &Path, text: String) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file is in a directory")?)?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn tarball(prefix: &Path, out: &Path) -> Result<PathBuf> {
    let name = prefix.file_name().context("the prefix has a name")?;
    let path = out.join(format!("{}.tar.gz", name.display()));
    let script = r#"tar --create --gzip --owner=0 --group=0 --numeric-owner --sort=name --file "$1" -C .. "$2""#;
    shell::script(script, prefix, [path.as_os_str(), name]).map(|()| path)
}

/// The unit is left disabled, so the package needs no scripts.
fn deb(Architecture { debian, .. }: Architecture, prefix: &Path, root: &Path, out: &Path) -> Result<PathBuf> {
    let maintainer = env::var("DEBEMAIL").unwrap_or_else(|_| "alloctop maintainers <root@localhost>".into());
    let control = fs::read_to_string(shell::workspace().join("packaging/debian/control"))?;
    // A tilde makes 1.0.0~rc.1 older than 1.0.0.
    let version = VERSION.replace('-', "~");
    write(
        &root.join("DEBIAN/control"),
        format!("{control}Architecture: {debian}\nVersion: {version}\nMaintainer: {maintainer}\n"),
    )?;
    let path = out.join(format!("alloctop_{version}_{debian}.deb"));
    // Not every dpkg reads zstd, which is Ubuntu's default.
    let script = r#"cp -R "$1" usr
        mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions
        gzip -9n usr/share/man/man1/*
        docs=usr/share/doc/alloctop
        install -D -m 644 -t lib/systemd/system $docs/packaging/systemd/alloctop.service
        cat $docs/LICENSE-MIT $docs/LICENSE-APACHE >$docs/copyright
        echo "Installed-Size: $(du -sk . | cut -f1)" >>DEBIAN/control
        find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums
        chmod -R u=rwX,go=rX .
        dpkg-deb -Zxz --root-owner-group --build . "$2" >/dev/null"#;
    shell::script(script, root, [prefix, &path]).map(|()| path)
}

/// It is built beside a copy of pyproject.toml, where maturin finds the generated files.
fn wheel(maturin: &Path, architecture: Architecture, prefix: &Path, project: &Path, out: &Path) -> Result<PathBuf> {
    let settings = fs::read_to_string(shell::workspace().join("pyproject.toml"))?;
    let manifest = serde_json::to_string(&shell::workspace().join("tracer-user/Cargo.toml"))?;
    write(&project.join("pyproject.toml"), settings.replace(r#""tracer-user/Cargo.toml""#, &manifest))?;
    let script = r#"mkdir -p alloctop.data/data
        cp -R "$1/share" alloctop.data/data
        cp "$1"/share/doc/alloctop/README.md "$1"/share/doc/alloctop/LICENSE-* ."#;
    shell::script(script, project, [prefix])?;
    // That is the oldest tag that maturin gives a Rust program. The binary itself needs no glibc.
    let mut build = cargo::without_our_variables(shell::command(maturin));
    build.current_dir(project).args(["build", "--compatibility=manylinux2014", "--auditwheel=check", "--out"]).arg(out);
    shell::run(statically(&mut build, architecture)?)?;
    let mut written = fs::read_dir(out)?.flatten().map(|file| file.path());
    let is_wheel = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "whl");
    written.find(is_wheel).context("maturin wrote no wheel")
}
