//! What an agent and its blocks have at hand while they run.

use std::sync::OnceLock;

use agentbus::Context;
use agentbus_llm::{ChatRequest, ChatResponse};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::environment::{EnvRequest, EnvResponse};
use crate::error::{Error, Result};
use crate::memory::{Entry, Memory, Search, StatusMatch, StatusMemory};
use crate::random::Random;
use crate::time::SimTime;
use crate::toolbox::Toolbox;
use crate::values::Values;

/// A borrowed view of one agent for one turn: its memory, its toolbox and its random numbers.
///
/// Dropping the future of one of its async methods abandons the call, and changes nothing.
pub struct Turn<'a> {
    toolbox: &'a Toolbox,
    memory: &'a mut Memory,
    handler: Option<&'a Context>,
    random: Random,
    /// A failure that could not be returned where it was met, and that fails the turn.
    pub(crate) failure: OnceLock<Error>,
}

impl<'a> Turn<'a> {
    /// A turn outside a simulation, such as for testing a [`Block`](crate::Block). Its random
    /// numbers depend on the agent's id and the step.
    pub fn new(toolbox: &'a Toolbox, memory: &'a mut Memory) -> Self {
        let seed = crate::random::mix(&[toolbox.id(), toolbox.environment().step()]);
        Self::within(toolbox, memory, None, seed)
    }

    pub(crate) fn within(
        toolbox: &'a Toolbox,
        memory: &'a mut Memory,
        handler: Option<&'a Context>,
        seed: u64,
    ) -> Self {
        Self { toolbox, memory, handler, random: Random::new(seed), failure: OnceLock::new() }
    }

    /// The agent's id.
    pub fn id(&self) -> u64 {
        self.toolbox.id()
    }

    /// The agent's name.
    pub fn name(&self) -> String {
        self.status().profile().name()
    }

    /// The simulated time at which this step began.
    pub fn time(&self) -> SimTime {
        self.toolbox.environment().time()
    }

    /// How long this step lasts, in simulated seconds.
    pub fn tick(&self) -> u64 {
        self.toolbox.environment().tick()
    }

    /// The way to all that is outside the agent.
    pub fn toolbox(&self) -> &'a Toolbox {
        self.toolbox
    }

    /// The runtime's context, which there is within a simulation. Pass it to a model or a tool
    /// loop that you call yourself, so that a recording tells this agent's calls from others'.
    pub fn handler(&self) -> Option<&'a Context> {
        self.handler
    }

    /// This turn's random numbers.
    pub fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    /// The agent's memory.
    pub fn memory(&self) -> &Memory {
        self.memory
    }

    /// The agent's memory, to change.
    pub fn memory_mut(&mut self) -> &mut Memory {
        self.memory
    }

    /// The agent's status.
    pub fn status(&self) -> &StatusMemory {
        self.memory.status()
    }

    /// The agent's status, to change.
    pub fn status_mut(&mut self) -> &mut StatusMemory {
        self.memory.status_mut()
    }

    /// Adds an entry to the stream, with the time and the agent's place, and gives its id.
    pub fn remember(&mut self, topic: &str, description: impl Into<String>) -> Result<u64> {
        self.remember_with(topic, description, Values::new())
    }

    /// As [`remember`](Self::remember), with metadata.
    pub fn remember_with(
        &mut self,
        topic: &str,
        description: impl Into<String>,
        metadata: Values,
    ) -> Result<u64> {
        let (time, location) = (self.time(), self.toolbox.location());
        self.memory.stream_mut().add(time, location, topic, description, metadata)
    }

    /// [Searches](crate::StreamMemory::search) the stream, with the world's similarity.
    pub async fn recall(&self, search: impl Into<Search>) -> Result<Vec<Entry>> {
        self.memory.stream().search(&search.into(), self.toolbox.similarity()).await
    }

    /// [Searches](StatusMemory::search) the status for the three attributes most like the query.
    pub async fn recall_status(&mut self, query: &str) -> Result<Vec<StatusMatch>> {
        self.memory.status_mut().search(query, 3, self.toolbox.similarity()).await
    }

    /// Makes one call to the default model.
    pub async fn complete(&self, request: &ChatRequest) -> Result<ChatResponse> {
        Ok(self.toolbox.model()?.complete(request, self.handler).await?)
    }

    /// Asks the default model for a `T`, as [`agentbus_llm::Model::structured`] does.
    pub async fn structured<T: DeserializeOwned + JsonSchema>(
        &self,
        request: &ChatRequest,
    ) -> Result<T> {
        Ok(self.toolbox.model()?.structured(request, self.handler).await?)
    }

    /// Asks the environment's [modules](crate::Module), and gives the request's context with the
    /// answer. The default model chooses the tools, except for `<observe>`.
    ///
    /// A mutating tool runs only after all agents' turns. Its result is part of the agent's
    /// observations until the end of the next step.
    pub async fn ask_env(&self, request: EnvRequest) -> Result<EnvResponse> {
        self.toolbox.ask_env(request, self.handler).await
    }

    /// Asks the default model to sum up the status and the latest three memories, for
    /// [`SimAgent::status_summary`](crate::SimAgent::status_summary).
    pub async fn summarize_status(&self) -> Result<String> {
        let mut status = self.status().all();
        status.remove(crate::memory::SURVEY_RESPONSES);
        let (status, lately) = (serde_json::to_string(&status)?, self.recall("").await?);
        let request = ChatRequest::new()
            .system("Sum up this person's present state in one or two sentences.")
            .user(format!("Status: {status}\nLately:\n{}", Entry::format_all(&lately)));
        Ok(self.complete(&request).await?.text().trim().to_owned())
    }
}

impl std::fmt::Debug for Turn<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Turn").field("agent", &self.id()).finish_non_exhaustive()
    }
}
