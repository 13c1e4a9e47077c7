//! OpenAI's protocols, which many servers speak.

mod calls;
mod client;
mod decode;
mod decoder;
mod embeddings;
mod encode;
mod endpoint;
mod merge;
mod responses;
mod sse;

pub use client::OpenAi;
pub use embeddings::OpenAiEmbedder;
