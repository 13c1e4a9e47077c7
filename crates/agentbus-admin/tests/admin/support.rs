//! A service with one kind of durable agent.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus_admin::Admin;
use agentbus_sqlite::SqliteStore;
use reqwest::{Client, Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpListener;

pub(crate) const TOKEN: &str = "s3cr;t=&+%20";

/// Its text is kept, unless it is `hang` or begins with `fail`.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Say")]
pub(crate) struct Say(pub(crate) String);

#[derive(Serialize, Deserialize)]
struct Diary {
    said: Vec<String>,
    large: u128,
}

#[agent(state)]
impl Diary {
    #[handler]
    async fn say(&mut self, Say(text): Say, _: &Context) -> Result<()> {
        match text.as_str() {
            "hang" => std::future::pending().await,
            _ if text.starts_with("fail") => return Err(Error::other(text)),
            _ => self.said.push(text),
        }
        Ok(())
    }
}

pub(crate) struct Service {
    pub(crate) runtime: Runtime,
    /// That of the console, which is nested.
    pub(crate) url: String,
    pub(crate) folder: TempDir,
    client: Client,
}

impl Service {
    pub(crate) async fn start() -> Self {
        Self::with(|runtime| Admin::with_token(runtime, TOKEN).unwrap().allow_changes()).await
    }

    pub(crate) async fn with(admin: impl FnOnce(&Runtime) -> Admin) -> Self {
        #[allow(deprecated, reason = "it is the provider that the workspace builds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (folder, listener) =
            (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let runtime = Runtime::builder()
            .store(SqliteStore::new(folder.path().join("agents.db")))
            .multi_threaded();
        runtime
            .register("diary", |_| Diary { said: Vec::new(), large: u128::MAX })
            .durable()
            .await
            .unwrap();
        runtime.start().await.unwrap();
        let url = format!("http://{}/ops/admin", listener.local_addr().unwrap());
        let routes: axum::Router =
            axum::Router::new().nest("/ops/admin", admin(&runtime).into_router());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { runtime, url, folder, client: Client::builder().no_proxy().build().unwrap() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, Value) {
        answer(self.request(Method::GET, path).bearer_auth(TOKEN)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        answer(self.request(Method::POST, path).bearer_auth(TOKEN).json(&body)).await
    }

    pub(crate) async fn say(&self, text: &str, agent: &str) {
        self.runtime.tell(Say(text.into()), agent).await.unwrap();
    }

    /// Waits until the agent has finished its mail.
    pub(crate) async fn settle(&self, agent: &str) {
        self.runtime.activate(agent).await.unwrap();
    }

    pub(crate) async fn until_handling(&self) {
        while self.runtime.inspect().busy.iter().all(|it| it.handling.as_deref() != Some("Say")) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

pub(crate) async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}
