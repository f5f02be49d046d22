//! Man pages and shell completions, made from the definition of the flags.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::Resettable;
use clap::{CommandFactory, ValueEnum};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::Arguments;
use crate::output::OutputFile;

/// clap_complete does not know that what follows `--` is a command line of its own.
const ZSH_AFTER_DASHES: &str = "_alloctop() {
    local -i dashes=${words[(i)--]}
    if (( dashes < CURRENT )); then
        shift dashes words
        (( CURRENT -= dashes ))
        _normal
        return
    fi
";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the completions for a shell
    Completions {
        /// The shell that will load them
        shell: Shell,
    },
    /// Write the man pages into a directory
    Manpages {
        /// Such as ~/.local/share/man/man1; it is made if it is missing
        directory: PathBuf,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Completions { shell } => save(Path::new("-"), completions(shell).as_bytes()),
        Command::Manpages { directory } => {
            std::fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
            let mut whole = Arguments::command().disable_help_subcommand(true);
            whole.build();
            let mut commands = whole.get_subcommands().filter(|it| !it.is_hide_set()).chain([&whole]);
            commands.try_for_each(|command| write_page(command, &directory))
        }
    }
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = OutputFile::create(path)?;
    file.write_all(bytes)?;
    file.commit()
}

fn completions(shell: Shell) -> String {
    // clap_complete would offer what is hidden, and take a subcommand for the first word of the command to launch.
    let whole = Arguments::command();
    let flags = whole.get_arguments().filter(|it| !it.is_hide_set() && !it.is_positional());
    let mut offered = clap::Command::new("alloctop")
        .version(env!("CARGO_PKG_VERSION"))
        .args(flags.map(|flag| flag.clone().conflicts_with(Resettable::Reset)))
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    // Each script may need one piece mended.
    let (generator, flaw, mended) = match shell {
        Shell::Bash => (clap_complete::Shell::Bash, "", ""),
        Shell::Zsh => (clap_complete::Shell::Zsh, "_alloctop() {\n", ZSH_AFTER_DASHES),
        // It gives up at a flag that has no value yet, which is just when the values are wanted.
        Shell::Fish => (clap_complete::Shell::Fish, "or return\n", "or return 0\n"),
    };
    let mut script = Vec::new();
    clap_complete::generate(generator, &mut offered, "alloctop", &mut script);
    String::from_utf8_lossy(&script).replacen(flaw, mended, 1)
}

fn write_page(command: &clap::Command, directory: &Path) -> Result<()> {
    // clap_mangen would run the lines of the examples together.
    let man = Man::new(command.clone().after_help(None).subcommand_help_heading(None))
        .source(concat!("alloctop ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    let mut rest = Roff::new();
    for paragraph in command.get_after_help().map(ToString::to_string).unwrap_or_default().split("\n\n") {
        let (title, text) = paragraph.split_once(':').unwrap_or(("Notes", paragraph));
        rest.control("SH", [&*title.to_uppercase()]);
        for line in text.trim().lines() {
            // An example is a command, two spaces or more, and what it does.
            match line.trim().split_once("  ") {
                Some((example, meaning)) => rest.control("TP", []).text([roman(example)]).text([roman(meaning.trim())]),
                None => rest.control("PP", []).text([roman(line.trim())]),
            };
        }
    }
    if !command.has_subcommands() {
        rest.control("SH", ["SEE ALSO"]).text([roman("alloctop(1)")]);
    }
    rest.to_writer(&mut page)?;
    // Without a hint, groff reads Latin-1.
    save(&directory.join(man.get_filename()), String::from_utf8_lossy(&page).replace('…', "...").as_bytes())
}
