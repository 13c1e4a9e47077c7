//! Chromium, driven through the W3C WebDriver protocol. Elements are named by XPath.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use reqwest::Client;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::support::{POLL, TIMEOUT, client};

pub(crate) const ENTER: &str = "\u{E007}";
/// The key under which the protocol gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub(crate) struct Browser {
    driver: Child,
    session: String,
    client: Client,
    _profile: TempDir,
}

impl Browser {
    pub(crate) async fn start() -> Self {
        let mut command = Command::new("chromedriver");
        let command =
            command.arg("--port=0").process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut driver = command.spawn().expect("chromedriver is not on the PATH; use tests/run");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver did not start");
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };

        let profile = tempdir().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage --window-size=1400,1000";
        let mut args = Vec::from_iter(flags.split(' ').map(String::from));
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // Its sandbox does not start as root.
        args.extend(
            (profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".to_owned()),
        );
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { driver, session, client: client(), _profile: profile };
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } });
        let opened = browser.post("", wanted).await.unwrap();
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response =
            self.client.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        let (is_ok, mut answer) =
            (response.status().is_success(), response.json::<Value>().await.unwrap());
        if is_ok { Ok(answer["value"].take()) } else { Err(answer["value"]["message"].take()) }
    }

    /// The page changes by itself, so an element may not be there yet, or go while it is being used.
    async fn eventually<T>(&self, attempt: impl AsyncFn() -> Result<T, Value>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match attempt().await {
                Ok(output) => return output,
                Err(error) if Instant::now() > deadline => {
                    panic!("{error} in {}", self.evaluate("document.body.innerText").await)
                }
                Err(_) => sleep(POLL).await,
            }
        }
    }

    async fn find(&self, path: &str) -> Result<Value, Value> {
        self.post("/element", json!({ "using": "xpath", "value": path })).await
    }

    pub(crate) async fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await.unwrap();
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
            .unwrap()
    }

    /// Waits for an element.
    pub(crate) async fn sees(&self, path: &str) {
        self.eventually(async || self.find(path).await).await;
    }

    pub(crate) async fn click(&self, path: &str) {
        self.eventually(async || {
            let element = self.find(path).await?;
            self.post(&format!("/element/{}/click", element[ELEMENT].as_str().unwrap()), json!({}))
                .await
        })
        .await;
    }

    pub(crate) async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.post("/actions", json!({ "actions": [keyboard] })).await.unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group = format!("-{}", self.driver.id().unwrap());
        let _ = std::process::Command::new("bash")
            .args(["-c", r#"kill -KILL -- "$0""#, &group])
            .status();
    }
}
