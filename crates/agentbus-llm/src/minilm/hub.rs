//! Downloads the model's files, once.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::http::{self, variable};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const LARGEST_FILE: usize = 512 << 20;

pub(super) fn cache() -> Result<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let caches =
        caches.ok_or_else(|| Error::config("set XDG_CACHE_HOME to a folder for models"))?;
    Ok(caches.join("agentbus").join(MODEL))
}

/// A file appears only when it is whole, so processes can share the folder.
pub(super) async fn fetch(folder: &Path, file: &str) -> Result<()> {
    let path = folder.join(file);
    if path.exists() {
        return Ok(());
    }
    let hub = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url =
        http::parse_url(&format!("{}/{MODEL}/resolve/main/{file}", hub.trim_end_matches('/')))?;
    let client = http::client(&url)?.redirect(reqwest::redirect::Policy::limited(10)).build();
    let response = client.map_err(http::unsent)?.get(url).send().await.map_err(http::unsent)?;
    let mut bytes = Vec::new();
    http::read(&mut http::accepted(response).await?, &mut bytes, LARGEST_FILE).await?;

    let folder = folder.to_owned();
    let write = move || {
        std::fs::create_dir_all(&folder)?;
        agentbus_files::write_atomically(path, bytes)
    };
    let written = tokio::task::spawn_blocking(write).await;
    let written = written.unwrap_or_else(|error| Err(std::io::Error::from(error).into()));
    written.map_err(|error| Error::config(error.to_string()))
}
