//! Frames from the game.

use std::collections::BTreeMap;
use std::fmt;

use agentbus::__private::excerpt;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;

const LARGEST_FRAME: usize = 1 << 20;

type Handling<'a> = BoxFuture<'a, agentbus::Result<()>>;
type Handler<'a> = Box<dyn Fn(&str) -> serde_json::Result<Handling<'a>> + Send + Sync + 'a>;

/// Routes frames of the form `CODE@JSON`, of up to 1 MiB, to the handler for their code.
///
/// ```
/// # use agentbus_llm::{FrameError, GameBridge};
/// # #[tokio::main] async fn main() {
/// let bridge = GameBridge::new().on(7, async |(x, y): (f32, f32)| {
///     println!("the player is at {x}, {y}");
///     Ok(())
/// });
/// assert!(bridge.dispatch("7@[1.5, 2]").await.is_ok());
/// assert!(matches!(bridge.dispatch("8@{}").await, Err(FrameError::UnknownCode(8))));
/// # }
/// ```
#[derive(Default)]
#[must_use]
pub struct GameBridge<'a>(BTreeMap<u32, Handler<'a>>);

/// Why a frame was not handled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FrameError {
    /// It is too large, is not `CODE@JSON`, or is not what its handler takes.
    Malformed(String),
    /// No handler has its code.
    UnknownCode(u32),
    /// Its handler failed.
    Failed(agentbus::Error),
}

impl<'a> GameBridge<'a> {
    /// A bridge with no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the handler for a code. It takes the frame's JSON as a `T`.
    pub fn on<T, F>(mut self, code: u32, handler: impl Fn(T) -> F + Send + Sync + 'a) -> Self
    where
        T: DeserializeOwned,
        F: Future<Output = agentbus::Result<()>> + Send + 'a,
    {
        self.0.insert(code, Box::new(move |json| Ok(handler(serde_json::from_str(json)?).boxed())));
        self
    }

    /// Handles one frame. Dropping the future drops the handler's.
    pub async fn dispatch(&self, frame: &str) -> Result<(), FrameError> {
        let malformed = |why: &dyn fmt::Display| {
            FrameError::Malformed(format!("{:?}: {why}", excerpt(frame, 60)))
        };
        if frame.len() > LARGEST_FRAME {
            return Err(malformed(&"it is over 1 MiB"));
        }
        let (code, json) = frame.split_once('@').ok_or_else(|| malformed(&"it has no `@`"))?;
        let code = code.trim().parse().map_err(|_| malformed(&"its code is not a number"))?;
        let handler = self.0.get(&code).ok_or(FrameError::UnknownCode(code))?;
        handler(json).map_err(|error| malformed(&error))?.await.map_err(FrameError::Failed)
    }
}

impl fmt::Display for FrameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(why) => write!(f, "malformed frame {why}"),
            Self::UnknownCode(code) => write!(f, "no handler for frames with the code {code}"),
            Self::Failed(error) => write!(f, "the frame's handler failed: {error}"),
        }
    }
}

impl std::error::Error for FrameError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Failed(error) => Some(error),
            Self::Malformed(_) | Self::UnknownCode(_) => None,
        }
    }
}

impl fmt::Debug for GameBridge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GameBridge").field(&self.0.keys()).finish()
    }
}
