//! Headless Chromium, through ChromeDriver.

use std::path::PathBuf;
use std::process::Command;

use grainline_test_support::{Process, eventually, eventually_some};
use serde_json::{Value, json};

use crate::http::request;

pub const CONTROL: char = '\u{e009}';
pub const SHIFT: char = '\u{e008}';
pub const ENTER: char = '\u{e007}';
pub const ESCAPE: char = '\u{e00c}';
pub const DOWN: char = '\u{e015}';

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    // These keep it from reaching beyond loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-features=MediaRouter",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// What the tests' scripts may use. `tile` and `cell` find by label.
const HELPERS: &str = "
    const all = (selector, within = document) => [...within.querySelectorAll(selector)];
    const one = (selector) => document.querySelector(selector);
    const text = (selector) => all(selector).map((element) => element.innerText).join('|');
    const tile = (label) => all('.tile').find((tile) => tile.title === label);
    const cell = (name) => all('.cell').find((cell) => cell.ariaLabel.split(':')[0] === name);
    const look = (element) => element?.querySelector('.monitor').dataset.look;
    const shows = (element, colour, across = 0.5) => {
        const canvas = look(element) === 'live' && element.querySelector('canvas');
        const at = canvas && [canvas.width * across, canvas.height / 2, 1, 1];
        const pixel = at && canvas.getContext('2d').getImageData(...at).data;
        return !!pixel && colour.every((level, nth) => Math.abs(level - pixel[nth]) < 12);
    };";

pub struct Browser {
    address: String,
    session: String,
    /// It leads a process group, so Chromium ends with it.
    _driver: Process,
    _files: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let files = tempfile::tempdir().unwrap();
        // Linux shares out processor time by session, so the browser does not starve the nodes.
        let mut driver = Command::new("setsid");
        driver.arg(on_path("chromedriver")).arg("--port=0");
        let mut driver =
            Process::spawn(driver.envs(["HOME", "TMPDIR"].map(|it| (it, files.path()))));
        let greeting = driver.wait_for_stdout("started successfully on port");
        let port = greeting.trim().trim_end_matches('.').rsplit(' ').next();
        let mut browser = Self {
            address: format!("127.0.0.1:{}", port.unwrap()),
            session: String::new(),
            _driver: driver,
            _files: files,
        };
        let as_root = rustix::process::geteuid().is_root();
        let flags = Vec::from_iter(FLAGS.into_iter().chain(as_root.then_some("--no-sandbox")));
        let wanted = json!({
            "goog:chromeOptions": {"binary": on_path("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"script": 100_000},
        });
        let session = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        // Drawing without a GPU would otherwise take the time that the nodes need.
        browser.set_screen(1280, 720, 0.25);
        browser
    }

    /// In the page's pixels, each of which is `scale` real ones wide.
    pub fn set_screen(&self, width: u32, height: u32, scale: f32) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": scale, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    fn try_command(&self, path: &str, body: Value) -> Result<Value, Value> {
        let line = format!("POST /session{}{path}", self.session);
        let answer = request(&self.address, &line, &[], &body.to_string());
        let value = answer.json()["value"].take();
        if answer.status == 200 {
            Ok(value)
        } else {
            Err(value)
        }
    }

    #[track_caller]
    pub fn command(&self, path: &str, body: Value) -> Value {
        self.try_command(path, body).unwrap()
    }

    #[track_caller]
    pub fn devtools(&self, name: &str, parameters: Value) -> Value {
        self.command(
            "/goog/cdp/execute",
            json!({"cmd": name, "params": parameters}),
        )
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.command("/url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, or what it promises.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!("{HELPERS} return {expression};");
        self.command("/execute/sync", json!({"script": script, "args": []}))
    }

    #[track_caller]
    pub fn until(&self, condition: &str) {
        self.repeat_until(|| {}, condition);
    }

    /// For input that the page rightly ignores while a busy machine makes it look disconnected.
    #[track_caller]
    pub fn repeat_until(&self, act: impl Fn(), condition: &str) {
        let _report = ReportOnFailure(self);
        eventually(condition, || {
            let holds = self.eval(&format!("!!({condition})")) == true;
            if !holds {
                act();
                // Leaves the page time for its own work.
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            holds
        });
    }

    /// Clicks, as a mouse does, on the element that an expression gives.
    #[track_caller]
    pub fn click(&self, element: &str) {
        eventually_some(element, || {
            let found = self.eval(element);
            let id = found.as_object()?.values().next()?.as_str()?;
            (self.try_command(&format!("/element/{id}/click"), json!({}))).ok()
        });
    }

    /// Presses each key in turn. [`CONTROL`] and [`SHIFT`] stay down until the end.
    pub fn press(&self, keys: impl IntoIterator<Item = char>) {
        let stroke = |kind, key: char| json!({"type": kind, "value": key});
        let mut actions = Vec::new();
        for key in keys {
            actions.push(stroke("keyDown", key));
            actions.extend((![CONTROL, SHIFT].contains(&key)).then(|| stroke("keyUp", key)));
        }
        actions.extend([CONTROL, SHIFT].map(|key| stroke("keyUp", key)));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.command("/actions", json!({ "actions": [keyboard] }));
    }

    /// Fails on an exception or a breach of the page's security policy. Failed requests are the page's to handle.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let log = self.command("/se/log", json!({"type": "browser"}));
        let entries = log.as_array().unwrap().iter();
        let errors = Vec::from_iter(entries.filter(|entry| entry["source"] != "network"));
        assert!(errors.is_empty(), "{errors:#?}");
    }
}

/// Prints the page as it is at a failure, before the test's other processes end.
struct ReportOnFailure<'a>(&'a Browser);

impl Drop for ReportOnFailure<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "const calls = performance.getEntriesByType('resource').slice(-12);
                const times = calls.map((it) => `${it.name} at ${it.startTime | 0}: ${it.duration | 0} ms`);
                return [document.body.innerText, times]";
            let read = json!({"script": script, "args": []});
            let page = self.0.try_command("/execute/sync", read);
            let log = self.0.try_command("/se/log", json!({"type": "browser"}));
            eprintln!("The page: {page:?}\nIts log: {log:?}");
        }
    }
}

fn on_path(program: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(program));
    let found = paths.find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on PATH; run scripts/setup console.test"))
}
