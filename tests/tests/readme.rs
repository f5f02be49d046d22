//! Runs the commands that the README and the getting-started page show, and follows the links of all the docs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use alloctop_tests::{Job, Terminal, alloctop_path, compile, files_in, in_repository, isolated};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const TRAINER: &str = "kept = [bytearray(1 << 20) for _ in range(20)]\nprint('trained')\n";
/// Whatever would run until it is interrupted is given this.
const FOR_A_WHILE: &str = "--duration 2s";
/// Inline code that begins with one of these is a command.
const PROGRAMS: [&str; 4] = ["alloctop ", "cargo ", "pip ", "sudo "];
/// What marks the commands that install from a repository or a package. `cargo xtask installs` tries those ways.
const INSTALLS: [&str; 4] = ["--git URL", "*.whl", "*.deb", "*.tar.gz"];
/// A command that writes no file shows one of these.
const RESULTS: [&str; 5] = ["Verdict: ", "RETAINED", "Change in ", "Processes", "Tracing will work"];

#[derive(Default)]
struct Page {
    commands: Vec<String>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let (mut page, markdown) = (Self::default(), fs::read_to_string(path).unwrap());
        // The text of the heading or the block of code that began last.
        let (mut text, mut is_shell) = (String::new(), false);
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    is_shell = kind == CodeBlockKind::Fenced("sh".into());
                    text.clear();
                }
                Event::Text(piece) => text.push_str(&piece),
                Event::Code(code) => {
                    text.push_str(&code);
                    page.commands.extend(PROGRAMS.iter().any(|it| code.starts_with(it)).then(|| code.into_string()));
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) if is_shell => {
                    page.commands.extend(text.lines().map(|line| line.split(" #").next().unwrap().trim().to_owned()));
                }
                _ => {}
            }
        }
        page
    }
}

/// As GitHub makes it from a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

/// Every command of the two pages: those that run alloctop, and the rest.
fn commands() -> (Vec<String>, Vec<String>) {
    let pages = ["README.md", "docs/getting-started.md"].map(|name| Page::read(&in_repository(name)));
    let runs_alloctop = |command: &String| command.contains("alloctop") && !is_install(command);
    pages.into_iter().flat_map(|page| page.commands).partition(runs_alloctop)
}

fn is_install(command: &str) -> bool {
    INSTALLS.iter().any(|mark| command.contains(mark))
}

#[test]
fn ci_runs_each_command_that_builds_or_installs() {
    let (script, (_, shown)) = (fs::read_to_string(in_repository(".ci/run")).unwrap(), commands());
    assert!(shown.iter().any(|command| command == "cargo xtask test"), "{shown:?}");
    for command in &shown {
        let wanted = if is_install(command) { "cargo xtask installs" } else { command };
        assert!(script.lines().any(|line| line.starts_with(wanted)), ".ci/run lacks `{wanted}`");
    }
}

#[test]
fn each_alloctop_command_works_in_a_terminal() {
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name);
        fs::write(path("train.py"), TRAINER).unwrap();
        symlink(alloctop_path(), path("alloctop")).unwrap();
        symlink("/usr/bin/python3", path("python")).unwrap();
        let mut job = Job::ready(&mut Command::new(compile("member.c", &["-g"])));
        job.send("grow");

        let (shown, _) = commands();
        assert!(shown.len() >= 15, "{shown:?}");
        for command in &shown {
            // The test is root already, and sudo would not find this alloctop.
            let mut line = command.trim_start_matches("sudo ").replace("1234", &job.pid().to_string());
            line = line.replace(" -d 20s", "").replace("--listen 9797", "--listen 0");
            if command.starts_with("sudo alloctop") && !command.contains(" holders ") {
                line = format!("{line} {FOR_A_WHILE}");
            } else if command.contains(" completions bash") {
                line = format!("{line} && complete -p alloctop");
            }
            let mut shell = Command::new("bash");
            shell.args(["-c", &line]).current_dir(&directory).env("HOME", directory.path());
            let mut terminal =
                Terminal::spawn(shell.env("PATH", format!("{}:/usr/bin:/bin", directory.path().display())));
            if line.contains(" view ") {
                terminal.wait_for("Processes");
                terminal.press("q");
            }
            assert!(terminal.wait().success(), "`{command}`:\n{}", terminal.transcript());
            let has_written = |name: &str| fs::metadata(path(name)).is_ok_and(|file| file.len() > 0);
            let has_result = match (line.split_once(" -o "), line.split_once(" manpages ~/")) {
                (Some((_, rest)), _) => has_written(rest.split(' ').next().unwrap()),
                (_, Some((_, pages))) => has_written(&format!("{pages}/alloctop.1")),
                _ if line.contains(" completions ") => terminal.transcript().contains("-F _alloctop"),
                _ => RESULTS.iter().any(|it| terminal.transcript().contains(it)),
            };
            assert!(has_result, "`{command}` gave no result:\n{}", terminal.transcript());
        }
    });
}

#[test]
fn each_relative_link_leads_to_a_file_and_a_heading() {
    let docs = files_in(in_repository("docs")).into_iter();
    let others = ["README.md", "CHANGELOG.md", "tests/cases/README.md", "tests/corpus/README.md"].map(in_repository);
    let (mut followed, mut broken) = (0, Vec::new());
    for path in docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain(others) {
        for link in Page::read(&path).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            followed += 1;
            if !target.exists() || !(anchor.is_empty() || Page::read(&target).anchors.iter().any(|it| it == anchor)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(followed > 50 && broken.is_empty(), "of {followed} links, these are broken:\n{}", broken.join("\n"));
}
