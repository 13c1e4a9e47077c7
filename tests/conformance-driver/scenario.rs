//! The scenario format. Ids stay text here, as validating them is the runtime's work.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use agentbus::{BoxError, Subscription};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::message::{AnyMessage, Kind, Template, Test};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a scenario object")]
pub(crate) struct Scenario {
    #[serde(default)]
    pub(crate) fail_fast: bool,
    #[serde(default)]
    pub(crate) interventions: Vec<InterventionSpec>,
    #[serde(default)]
    pub(crate) behaviours: BTreeMap<String, Behaviour>,
    pub(crate) steps: Vec<Step>,
    #[serde(default, rename = "about")]
    _about: IgnoredAny,
    #[serde(default, rename = "order")]
    _order: IgnoredAny,
    #[serde(default, rename = "expect")]
    _expect: IgnoredAny,
}

impl Scenario {
    pub(crate) fn read(path: &Path) -> Result<Self, BoxError> {
        let scenario: Self = serde_json::from_slice(&std::fs::read(path)?)?;
        scenario.check_names()?;
        Ok(scenario)
    }

    /// Checks that each behaviour and background send that a step names will be there.
    fn check_names(&self) -> Result<(), String> {
        let mut unjoined = HashSet::new();
        for (index, step) in self.steps.iter().enumerate() {
            let problem = match step {
                Step::Register { behaviour, .. } | Step::RegisterInstance { behaviour, .. }
                    if !self.behaviours.contains_key(behaviour) =>
                {
                    format!("there is no behaviour {behaviour:?}")
                }
                Step::Join { name } if !unjoined.remove(name) => {
                    format!("there is no background send {name:?} to join")
                }
                Step::Send { background, .. } => {
                    unjoined.extend(background);
                    continue;
                }
                _ => continue,
            };
            return Err(format!("steps[{index}]: {problem}"));
        }
        Ok(())
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Behaviour {
    #[serde(default)]
    pub(crate) handlers: Vec<Handler>,
    #[serde(default)]
    pub(crate) subscriptions: Vec<String>,
    #[serde(default)]
    pub(crate) factory_fails: bool,
    #[serde(default = "yes")]
    pub(crate) record: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Handler {
    pub(crate) on: Vec<Kind>,
    #[serde(default)]
    pub(crate) only: Only,
    pub(crate) when: Option<Test>,
    #[serde(default, rename = "do")]
    pub(crate) actions: Vec<Action>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Only {
    #[default]
    Any,
    Rpc,
    Event,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Action {
    #[serde(default, rename = "if")]
    pub(crate) condition: Test,
    #[serde(flatten)]
    pub(crate) effect: Effect,
}

/// Variants without fields have braces, or serde would let unknown fields through.
#[derive(Clone, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Effect {
    Count {
        name: String,
        #[serde(default)]
        by_n: bool,
    },
    Publish {
        #[serde(default)]
        message: Template,
        topic: Option<String>,
        source: Option<String>,
    },
    Send(Call),
    Reply {
        #[serde(default)]
        message: Template,
    },
    Fail {},
    Sleep {
        ms: u64,
    },
    WaitCancel {},
    AddSubscription {
        subscription: SubscriptionSpec,
    },
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Call {
    pub(crate) to: String,
    pub(crate) key: Option<String>,
    #[serde(default)]
    pub(crate) message: Template,
    #[serde(default)]
    pub(crate) catch: bool,
    #[serde(default)]
    pub(crate) forward_token: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SubscriptionSpec {
    agent: String,
    id: Option<String>,
    topic: Option<String>,
    prefix: Option<String>,
}

impl SubscriptionSpec {
    pub(crate) fn build(&self) -> agentbus::Result<Subscription> {
        let subscription = match (&self.prefix, &self.topic) {
            (Some(prefix), _) => Subscription::prefix(prefix, &self.agent),
            (None, Some(topic)) => Subscription::topic(topic, &self.agent),
            // AutoGen's default subscription cannot be given an id.
            (None, None) => return Subscription::default_topic(&self.agent),
        }?;
        Ok(match &self.id {
            Some(id) => subscription.with_id(id),
            None => subscription,
        })
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct InterventionSpec {
    pub(crate) hook: Hook,
    #[serde(default)]
    pub(crate) when: Test,
    #[serde(rename = "do")]
    pub(crate) decision: Decision,
    #[serde(default)]
    pub(crate) message: Template,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hook {
    Send,
    Publish,
    Response,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    Pass,
    Drop,
    Fail,
    Modify,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Step {
    Register {
        #[serde(rename = "type")]
        agent_type: String,
        behaviour: String,
        class_subscriptions: Option<bool>,
        direct_subscription: Option<bool>,
    },
    RegisterInstance {
        agent: String,
        behaviour: String,
        class_subscriptions: Option<bool>,
        direct_subscription: Option<bool>,
        #[serde(default)]
        other_class: bool,
    },
    AddSubscription {
        subscription: SubscriptionSpec,
    },
    RemoveSubscription {
        id: String,
    },
    Start {},
    Stop {},
    StopWhenIdle {},
    NewRuntime {},
    Publish {
        message: AnyMessage,
        topic: Option<String>,
        sender: Option<String>,
        token: Option<String>,
        id: Option<String>,
    },
    Send {
        message: AnyMessage,
        to: String,
        sender: Option<String>,
        token: Option<String>,
        id: Option<String>,
        background: Option<String>,
    },
    Join {
        name: String,
    },
    WaitDeliveries {
        agent: String,
        count: usize,
    },
    Cancel {
        token: String,
    },
    Get {
        agent: String,
        lazy: bool,
    },
    Metadata {
        agent: String,
    },
    SaveState {},
    LoadState {
        state: Option<Entries>,
    },
    AgentSaveState {
        agent: String,
    },
    AgentLoadState {
        agent: String,
        state: Value,
    },
    ParseAgentId {
        text: String,
    },
    ParseTopicId {
        text: String,
    },
    MapTopic {
        subscription: SubscriptionSpec,
        topic: String,
    },
}

/// A JSON object's entries in the order in which they are written.
pub(crate) struct Entries(pub(crate) Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object from agent ids to states")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

fn yes() -> bool {
    true
}
