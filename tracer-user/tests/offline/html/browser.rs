//! Headless Chromium, driven through the DevTools protocol on a pair of pipes. Clicks and keys are real input events.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{env, fs, thread};

use alloctop_tests::{PATIENCE, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

const PROGRAMS: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];
const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage --disable-smooth-scrolling";
const SHIFT: u8 = 8;

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    profile: TempDir,
    session: Option<Value>,
    last_id: u64,
    events: Vec<Value>,
    opened: Vec<String>,
}

fn program() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    PROGRAMS.iter().find_map(|name| env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file()))
}

impl Browser {
    /// `None` if none is installed.
    pub fn start() -> Option<Self> {
        let (program, profile) = (program()?, tempfile::tempdir().unwrap());
        // Chromium reads commands from descriptor 3 and answers on 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .arg(program)
            .args(FLAGS.split(' '))
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg("about:blank")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(profile.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        let (answers, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            answers.split(0).map_while(Result::ok).try_for_each(|it| sender.send(serde_json::from_slice(&it).unwrap()))
        });
        let (session, last_id, events, opened) = Default::default();
        let mut browser = Self { child, messages, profile, session, last_id, events, opened };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.resize(1366, 768);
        Some(browser)
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // If Chromium has gone, the wait below says why.
        let _ = self.child.stdin.as_mut().unwrap().write_all(format!("{command}\0").as_bytes());
        loop {
            let Ok(mut message) = self.messages.recv_timeout(PATIENCE) else {
                panic!("no answer to {method}: {:?}", fs::read_to_string(self.profile.path().join("stderr")));
            };
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{command}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
        self.await_frame();
    }

    /// Returns once the report has been painted.
    pub fn open(&mut self, path: &Path) {
        let url = format!("file://{}", std::path::absolute(path).unwrap().display());
        self.call("Page.navigate", json!({"url": url}));
        self.opened.push(url);
        self.await_report();
    }

    pub fn reload(&mut self) {
        let loads = |events: &[Value]| events.iter().filter(|it| it["method"] == "Page.loadEventFired").count();
        let before = loads(&self.events);
        self.call("Page.reload", json!({}));
        while loads(&self.events) == before {
            self.events.push(self.messages.recv_timeout(PATIENCE).expect("the page to load"));
        }
        self.await_report();
    }

    fn await_report(&mut self) {
        eventually("the report to open", || {
            let shown = self.eval("document.getElementById('status')?.hidden") == true;
            assert_eq!(self.complaints(), [""; 0]);
            shown.then_some(())
        });
        self.await_frame();
    }

    pub fn await_frame(&mut self) {
        self.eval("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// Errors, anything on the console, dialogs, and requests for anything but the reports that were opened.
    pub fn complaints(&self) -> Vec<String> {
        let is_complaint = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Network.requestWillBeSent" => !self.opened.iter().any(|url| event["params"]["request"]["url"] == **url),
            "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => true,
            method => method == "Page.javascriptDialogOpening",
        };
        self.events.iter().filter(is_complaint).map(Value::to_string).collect()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts =
            self.eval(&format!("[...document.querySelectorAll({})].map(it => it.textContent)", json!(selector)));
        serde_json::from_value(texts).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).into_iter().next().unwrap_or_else(|| panic!("nothing is {selector}"))
    }

    /// Scrolls to the first element whose text holds some words, and gives its middle.
    pub fn find(&mut self, selector: &str, words: &str) -> (f64, f64) {
        let middle = self.eval(&format!(
            "{{ const found = [...document.querySelectorAll({})].find(it => it.textContent.includes({}));
               found.scrollIntoView({{block: 'center'}});
               const box = found.getBoundingClientRect();
               [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector),
            json!(words)
        ));
        serde_json::from_value(middle).unwrap()
    }

    pub fn click(&mut self, selector: &str, words: &str) {
        let middle = self.find(selector, words);
        self.drag(middle, middle);
    }

    pub fn drag(&mut self, from: (f64, f64), to: (f64, f64)) {
        let steps =
            [("mouseMoved", from, 0), ("mousePressed", from, 1), ("mouseMoved", to, 1), ("mouseReleased", to, 0)];
        for (kind, (x, y), buttons) in steps {
            let button = if kind == "mouseMoved" && buttons == 0 { "none" } else { "left" };
            let event = json!({"type": kind, "x": x, "y": y, "button": button, "buttons": buttons, "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// A character, or a key's name with or without `Shift+`.
    pub fn press(&mut self, key: &str) {
        let (key, modifiers) = key.strip_prefix("Shift+").map_or((key, 0), |key| (key, SHIFT));
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "Home" => (36, ""),
            "ArrowLeft" => (37, ""),
            "ArrowUp" => (38, ""),
            "ArrowRight" => (39, ""),
            "ArrowDown" => (40, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code, "modifiers": modifiers});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Replaces what a field holds.
    pub fn enter(&mut self, selector: &str, text: &str) {
        self.click(selector, "");
        self.eval("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
        self.press("Enter");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Unlike a kill, this ends its helper processes too before their profile is removed.
        let _ = self.child.stdin.as_mut().unwrap().write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0");
        while self.messages.recv_timeout(PATIENCE).is_ok() {}
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
